"""Hosts for tests: network namespaces joined by a bridge, with no route out. Making them needs root."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress


def can_make_namespaces():
    programs = shutil.which("ip") and shutil.which("unshare")
    return (
        bool(programs) and subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
    )


class Hosts:
    def __init__(self, count):
        self.names = [f"rainbowx-{os.getpid()}-{number}" for number in range(count)]
        self.addresses = [f"10.77.0.{number + 1}" for number in range(count)]
        for number, name in enumerate(self.names):
            subprocess.run(["ip", "netns", "add", name], check=True)
            self.ip(number, "link set lo up")
            if number == 0:
                self.ip(0, "link add eth0 type bridge")
            else:
                self.ip(0, f"link add port{number} type veth peer name eth0 netns {name}")
                self.ip(0, f"link set port{number} master eth0 up")
            self.ip(number, f"address add {self.addresses[number]}/24 dev eth0")
            self.ip(number, "link set eth0 up")

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True)

    def on(self, host):
        """What to put before a command to run it on that host."""
        return ["ip", "netns", "exec", self.names[host]]

    def connect(self, host, connected):
        self.ip(0, f"link set port{host} {'up' if connected else 'down'}")

    def pids(self, host):
        """Every process on a host was started by the test that made it."""
        listing = subprocess.run(["ip", "netns", "pids", self.names[host]], capture_output=True, text=True, check=True)
        return [int(pid) for pid in listing.stdout.split()]

    def power_off(self, host):
        for pid in self.pids(host):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def close(self):
        for host, name in enumerate(self.names):
            self.power_off(host)
            subprocess.run(["ip", "netns", "delete", name], check=True)
