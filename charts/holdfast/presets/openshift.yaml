# Both clusters are OpenShift. NOT TESTED on one.
# Helm finds that out for each half by itself, so this is only for `--dry-run` and other tools that render without a cluster.
openshift: true
