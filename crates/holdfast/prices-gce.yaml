# US dollars an hour, on demand, in us-central1. They are worked out from Google's rates for the E2 series, 0.021811 a vCPU
# and 0.002923 a GiB. `--gce-prices` replaces this file.
e2-small: 0.0168
e2-medium: 0.0335
e2-highcpu-2: 0.0495
e2-highcpu-4: 0.0989
e2-highcpu-8: 0.1979
e2-highcpu-16: 0.3957
e2-highcpu-32: 0.7915
e2-standard-2: 0.0670
e2-standard-4: 0.1340
e2-standard-8: 0.2680
e2-standard-16: 0.5360
e2-standard-32: 1.0721
e2-highmem-2: 0.0904
e2-highmem-4: 0.1808
e2-highmem-8: 0.3616
e2-highmem-16: 0.7231
