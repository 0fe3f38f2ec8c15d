version: "2"
run:
  build-tags: [containers_image_openpgp, integration, e2e, e2erpm, conformance]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, misspell, nilerr, nolintlint, unconvert]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - {pattern: '^[a-z]\.Skip(f|Now)?$', msg: 'use internal/testutil/testneed, so that no test skips with CI=true'}
    # Go itself keeps pkg/internal from all but pkg/.
    depguard:
      rules:
        node:
          files: ["${base-path}/firstboot/**", "${base-path}/boot/**", "${base-path}/controller/**", "${base-path}/addons/**", "${base-path}/internal/**", "${base-path}/cmd/imgbuild-*/**"]
          list-mode: lax
          allow: [imgbuild/pkg/nodeconfig]
          deny:
            - {pkg: imgbuild/pkg, desc: programs on a node import nothing of the builder}
            - {pkg: imgbuild/blueprints, desc: programs on a node import nothing of the builder}
        cobra:
          files: [$all, "!${base-path}/pkg/cli/**"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: only the command line imports cobra}
        osbuild:
          files: [$all, "!${base-path}/pkg/internal/build/rpmostree/**"]
          deny:
            - {pkg: github.com/osbuild, desc: one package imports osbuild}
        govmomi:
          files: [$all, "!${base-path}/pkg/internal/vm/vsphere/**", "!$test"]
          deny:
            - {pkg: github.com/vmware/govmomi, desc: one package imports govmomi}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: ^internal/testutil/testneed/, linters: [forbidigo]}
formatters:
  enable: [gofmt]
