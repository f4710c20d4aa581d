# Talos enforces the baseline Pod Security Standard outside kube-system, so install there.

# Talos reads CDI specs here from 1.13 on. With an earlier release, name one of containerd's cdi_spec_dirs.
cdiDir: /run/cdi
