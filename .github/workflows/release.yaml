# A tag vX.Y.Z releases the binaries, the image and the charts of that version.
name: release
on:
  push:
    tags: ["v*"]
permissions: {}

jobs:
  check:
    runs-on: ubuntu-24.04
    permissions: {contents: read}
    steps:
      # The upgrade test builds the last release from the history.
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - name: The tag is the version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          for chart in charts/*; do grep -qx "version: ${GITHUB_REF_NAME#v}" "$chart/Chart.yaml"; done
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
      - run: sudo --preserve-env env "PATH=$PATH" CI=true scripts/test.sh --slow

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, architecture: amd64}
          - {runner: ubuntu-22.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          sudo apt-get install --yes rsync
          # The binary carries the charts, so its `peer` then needs no --image.
          sed -i "s|^image: .*|image: ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}|" charts/*/values.yaml
          cargo build --profile dist --locked --package holdfast-kubelet
          mkdir dist
          ln -s holdfast target/dist/kubectl-holdfast
          tar -czf "dist/holdfast-$GITHUB_REF_NAME-linux-$ARCHITECTURE.tar.gz" LICENSE -C target/dist holdfast kubectl-holdfast
          scripts/image-archive.sh target/dist/holdfast "holdfast:$ARCHITECTURE" "dist/holdfast-image-$ARCHITECTURE.tar"
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.architecture }}", path: dist}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Push the image and the charts
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          image="$repository:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for architecture in amd64 arm64; do
            docker load --input "dist/holdfast-image-$architecture.tar"
            docker tag "holdfast:$architecture" "$image-$architecture"
            docker push "$image-$architecture"
          done
          docker manifest create "$image" "$image-amd64" "$image-arm64"
          docker manifest push "$image"
          sed -i "s|^image: .*|image: $image|" charts/*/values.yaml
          helm package charts/* --destination dist
          for chart in dist/*.tgz; do helm push "$chart" "oci://$repository/charts"; done
      - name: Publish the files
        run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
