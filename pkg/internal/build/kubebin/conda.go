package kubebin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"imgbuild/internal/osimage/cpuarch"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/internal/build/lock"
	"imgbuild/pkg/internal/cache"
)

const (
	micromamba      = "micromamba"
	channelVariable = "IMGBUILD_CONDA_CHANNEL"
)

func condaPackageOf(program string) string {
	switch program {
	case "kubectl":
		return "kubernetes-client"
	case "kubelet", "kubeadm", "kube-proxy":
		return "kubernetes-node"
	default:
		return "kubernetes-server"
	}
}

func fromConda(ctx context.Context, c *cache.Cache, request Request, wanted []lock.Program) error {
	channel := cmp.Or(os.Getenv(channelVariable), CondaForge)
	if address, err := url.Parse(channel); err != nil || address.User != nil {
		return problem.Errorf("%s must be a channel's address without a password, which other users could see", channelVariable).
			WithRemedy("store that with 'micromamba auth login'")
	}
	scratch, remove, err := c.Scratch()
	if err != nil {
		return err
	}
	defer remove()

	prefix := filepath.Join(scratch, "env")
	args := []string{
		"create", "--yes", "--prefix", prefix, "--no-deps", "--platform", condaPlatforms[request.Arch],
		"--override-channels", "--channel=" + channel,
	}
	for _, program := range wanted {
		if spec := condaPackageOf(program.Name) + "==" + request.Version; !slices.Contains(args, spec) {
			args = append(args, spec)
		}
	}
	err = runMicromamba(ctx, scratch, args...)
	// Removing only the folder would leave it in the user's list of environments.
	defer func() {
		_ = runMicromamba(context.WithoutCancel(ctx), scratch, "env", "remove", "--yes", "--prefix", prefix)
	}()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return problem.Errorf("the Kubernetes programs come from %s, which needs micromamba", CondaForge).
			WithRemedy("install it, or set kubernetes.source = %q and run 'imgbuild lock --update'", Upstream)
	case err != nil:
		return fmt.Errorf("cannot get Kubernetes %s from %s: check kubernetes.version, the network and the cache's free space, or set kubernetes.source = %q\n%w",
			request.Version, CondaForge, Upstream, err)
	}
	return fromDirectory(ctx, c, request, prefix, wanted)
}

func runMicromamba(ctx context.Context, scratch string, args ...string) error {
	cmd := exec.CommandContext(ctx, micromamba, args...)
	// The programs go to our cache, so micromamba need not keep them in its own.
	cmd.Env = append(os.Environ(), "CONDA_PKGS_DIRS="+filepath.Join(scratch, "pkgs"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	_, err := command.Output(cmd)
	return err
}

var condaPlatforms = map[string]string{cpuarch.AMD64: "linux-64", cpuarch.ARM64: "linux-aarch64"}
