# A Ray cluster launcher file. NOT RUN: no cloud account was at hand; only its schema is checked.
#
#   python -m pip wheel --no-deps -w dist . && cp constraints.txt dist/
#   ray up examples/cluster/aws.yaml
#   ray dashboard examples/cluster/aws.yaml
#   ray job submit --address http://127.0.0.1:8265 --no-wait --working-dir my_project -- \
#       thawtune run sweep.yaml --out s3://MY_BUCKET/runs/first --set resources.gpus=1
#
# Set resources.gpus, since the cluster has no GPU until the autoscaler brings one.
#
# MY_AMI needs Docker and a recent NVIDIA driver. Ray's own default is an Ubuntu 18.04. This finds one:
#
#   aws ssm get-parameter --region us-east-1 --query Parameter.Value --output text \
#       --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
#
# The roles of both profiles must be able to list, read, write and delete in MY_BUCKET. The head starts the
# workers, so its role also needs AmazonEC2FullAccess and iam:PassRole on the workers' role. The role that
# Ray would make for it lacks the latter. `ray up` copies your ~/.ray/auth_token to the nodes, or makes one.
cluster_name: thawtune
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5
provider: {type: aws, region: us-east-1}
auth: {ssh_user: ubuntu}
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: ray
head_node_type: head
available_node_types:
  head: # runs the driver, so it is not a spot instance and holds no trial
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      ImageId: MY_AMI
      IamInstanceProfile: {Name: MY_HEAD_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      ImageId: MY_AMI
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: MY_WORKER_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
file_mounts:
  /tmp/thawtune: ./dist
setup_commands:
  - pip install -c /tmp/thawtune/constraints.txt /tmp/thawtune/*.whl
