# A Ray cluster on AWS: a head with one GPU, and spot machines for the actors. From the repository's root:
#   ray up deploy/ray/cluster.yaml
# Once for each account, let the head look the image up, which it does to start the other machines:
#   aws iam attach-role-policy --role-name ray-autoscaler-v1 --policy-arn arn:aws:iam::aws:policy/AmazonSSMReadOnlyAccess
# Then:
#   ray exec deploy/ray/cluster.yaml 'rainbowx train pong --ray auto --actors 64'
#   ray rsync-down deploy/ray/cluster.yaml runs/ runs/
cluster_name: rainbowx
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

# The head holds the run folder, Redis and the replay service, so it must not be a spot machine.
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      # Ubuntu 24.04 with NVIDIA's driver. Ray's own choice is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  actors:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# Before `ray up`, make the token that the nodes share: ray get-auth-token --generate
file_mounts:
  ~/rainbowx-source: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/runs"]

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y pipx redis-server
  - sudo systemctl disable --now redis-server  # it would hold Ray's port
  - test -d ~/venv || pipx run uv venv --seed --python 3.14 ~/venv  # Ubuntu's own Python is too old
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc
  - ~/venv/bin/pip install ~/rainbowx-source boto3

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
