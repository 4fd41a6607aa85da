"""SBX, which is Stable-Baselines3 in JAX."""

import sbx
import solving
import work


def solve(*arguments):
    return solving.solve(sbx, *arguments)


work.main(solve)
