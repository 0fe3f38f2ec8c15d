package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/osimage/containerdconf"
	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/internal/text/problem"
	"imgbuild/pkg/nodeconfig"
)

const usage = `Usage: imgbuild-firstboot COMMAND

  status [--json]    show what the node is doing, or why it cannot
  upgrade URL|DIR    move this node to a newer release, or back (see upgrade --help)
  reset              have a worker leave its cluster and reboot, ready to join any other
  set-clock TIME     set the time on a control plane that has no NTP, as in 2030-05-03T14:00:00Z
  restore-identity   after a change of mainboard, be the node that this disk was before
  rejoin             on a control plane that was removed, join again as a new member
  check-api IP:PORT  fail unless that API server is ready (keepalived runs this)
  prepare            put the CNI programs and container images in place, for kubeadm to take over
  merge-containerd   merge /etc/containerd/conf.d into containerd's config (its unit runs this)
  version            show the version
  run                join the cluster and stay in it (the systemd unit runs this)
  judge              keep a new release or go back from it (a unit runs this at boot)
`

// Main runs a command and returns the exit code: 0 done, 1 failed, 2 wrong usage.
func Main(ctx context.Context, version string, args []string, stdout, stderr io.Writer) int {
	if err := proxyenv.Load("/"); err != nil {
		fmt.Fprintln(stderr, "imgbuild-firstboot: going on without the proxy:", err)
	}
	return program{root: "/", host: realHost{}, version: version, stdout: stdout, stderr: stderr}.main(ctx, args)
}

type program struct {
	root, version  string
	host           host
	stdout, stderr io.Writer
}

func (p program) main(ctx context.Context, args []string) int {
	if len(args) > 0 && args[0] == "upgrade" {
		return p.upgrade(ctx, args[1:])
	}
	if len(args) == 2 && args[0] == "set-clock" {
		return p.exitCode(p.setClock(args[1], p.stdout))
	}
	var err error
	switch line := strings.Join(args, " "); line {
	case "run":
		if err = p.checkIsNode(); err == nil {
			newAgent(p.root, p.host, p.stdout).run(ctx)
		}
	case "prepare":
		if err = p.checkIsNode(); err == nil {
			err = newAgent(p.root, p.host, p.stdout).prepareOnly(ctx)
		}
	case "restore-identity":
		if err = p.checkIsNode(); err == nil {
			err = restoreIdentity(ctx, p.root, p.host, p.stdout)
		}
	case "rejoin":
		if err = p.checkIsNode(); err == nil {
			err = rejoin(ctx, p.root, p.host, p.stdout)
		}
	case "merge-containerd":
		if err = p.checkIsNode(); err == nil {
			err = containerdconf.WriteMerged(p.root)
		}
	case "reset":
		err = p.reset(ctx)
	case "judge":
		err = p.judge(ctx)
	case "status":
		err = p.showStatus(false)
	case "status --json":
		err = p.showStatus(true)
	case "version", "--version":
		fmt.Fprintln(p.stdout, "imgbuild-firstboot", p.version)
	case "help", "--help", "-h":
		fmt.Fprint(p.stdout, usage)
	default:
		server, isCheck := strings.CutPrefix(line, "check-api ")
		if !isCheck {
			fmt.Fprint(p.stderr, usage)
			return 2
		}
		err = checkAPI(ctx, server)
	}
	return p.exitCode(err)
}

func (p program) exitCode(err error) int {
	if err != nil {
		fmt.Fprintln(p.stderr, "imgbuild-firstboot:", err)
		return 1
	}
	return 0
}

// openNode is for the commands, which must leave the agent's status alone.
func (p program) openNode() (*agent, error) {
	if err := p.checkIsNode(); err != nil {
		return nil, err
	}
	a := &agent{root: p.root, host: p.host, tick: time.Second}
	return a, a.loadImage(context.Background())
}

// checkIsNode keeps the agent from renaming a workstation on which someone tries it out.
func (p program) checkIsNode() error {
	if !nodefile.Exists(p.root, nodeconfig.ImagePath) {
		return fmt.Errorf("%s is missing: this command is for a machine that has booted an imgbuild image", nodeconfig.ImagePath)
	}
	if p.root == "/" && os.Geteuid() != 0 {
		return problem.New("this command changes the node", "run it as root")
	}
	return nil
}

func (p program) showStatus(asJSON bool) error {
	current, err := status.Read(p.root)
	if err != nil {
		return err
	}
	if asJSON {
		encoder := json.NewEncoder(p.stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(current)
	}
	_, err = fmt.Fprintln(p.stdout, current)
	return err
}
