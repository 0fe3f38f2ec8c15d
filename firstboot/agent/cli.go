package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/osimage/proxyenv"
	"imgbuild/internal/sys/fileio"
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
  preflight          on a control plane, try this OS's etcd and Kubernetes on a copy of the data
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

// main runs one command.
func (p program) main(ctx context.Context, args []string) int {
	command := ""
	if len(args) > 0 {
		command, args = args[0], args[1:]
	}
	flags := pflag.NewFlagSet(command, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	var operands int
	var run func(context.Context, *identity.Node) error
	var direct func() error
	switch command {
	case "status":
		asJSON := flags.Bool("json", false, "")
		direct = func() error { return p.showStatus(*asJSON) }
	case "check-api":
		operands, direct = 1, func() error { return checkAPI(ctx, flags.Arg(0)) }
	case "version", "--version":
		fmt.Fprintln(p.stdout, "imgbuild-firstboot", p.version)
		return 0
	case "help", "--help", "-h":
		fmt.Fprint(p.stdout, usage)
		return 0
	case "upgrade":
		return p.upgrade(ctx, args)
	case "set-clock":
		operands, run = 1, func(_ context.Context, node *identity.Node) error { return p.setClock(node, flags.Arg(0)) }
	case "run":
		// The agent loads the image itself, and reports a fault in it until that is corrected.
		direct = func() error { return p.run(ctx) }
	default:
		run = map[string]func(context.Context, *identity.Node) error{
			"prepare": p.prepare, "restore-identity": p.restoreIdentity, "rejoin": p.rejoin,
			"reset": p.reset, "judge": p.judge, "preflight": p.preflight,
		}[command]
	}
	if flags.Parse(args) != nil || flags.NArg() != operands || run == nil && direct == nil {
		fmt.Fprint(p.stderr, usage)
		return 2
	}
	if direct != nil {
		return p.exitCode(direct())
	}
	return p.onNode(ctx, run)
}

func (p program) exitCode(err error) int {
	if err != nil {
		fmt.Fprintln(p.stderr, "imgbuild-firstboot:", err)
		return 1
	}
	return 0
}

// onNode runs a command. Its Node has no reporter, since a command must leave the agent's status alone.
func (p program) onNode(ctx context.Context, command func(context.Context, *identity.Node) error) int {
	node := &identity.Node{Root: p.root}
	err := p.checkIsNode()
	if err == nil {
		err = node.LoadImage()
	}
	if err == nil {
		err = command(ctx, node)
	}
	return p.exitCode(err)
}

// checkIsNode keeps the agent from renaming a workstation on which someone tries it out.
func (p program) checkIsNode() error {
	if !fileio.Exists(p.root, nodeconfig.ImagePath) {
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
