# The Containerfiles are not listed. They name their base images through build arguments, which
# Dependabot does not resolve.
version: 2
updates:
  # The fuzz targets are a workspace of their own, whose lock file also covers the main crates.
  - package-ecosystem: cargo
    directories: ["/", "/fuzz"]
    schedule:
      interval: weekly
    groups:
      compatible:
        update-types: [minor, patch]

  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
    groups:
      actions:
        patterns: ["*"]
