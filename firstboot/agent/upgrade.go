package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"imgbuild/firstboot/internal/identity"
	"imgbuild/firstboot/internal/status"
	"imgbuild/firstboot/internal/upgrade"
	"imgbuild/internal/api/release"
	"imgbuild/internal/text/problem"
)

func (p program) upgradable(node *identity.Node) *upgrade.Machine {
	return upgradable(node, p.host, func(line string) { fmt.Fprintln(p.stdout, "imgbuild: "+status.OneLine(line)) })
}

func (p program) judge(ctx context.Context, node *identity.Node) error {
	return p.upgradable(node).Judge(ctx, p.host.FeedWatchdog)
}

const upgradeUsage = `Usage: imgbuild-firstboot upgrade [FLAGS] URL|FOLDER
       imgbuild-firstboot upgrade [FLAGS] --rollback

Moves this node to the newest release in a repository: it checks the signature, drains the node,
reboots, and goes back by itself if the release does not work.

  --release N           take that release, in place of the newest
  --download-only       stop before anything changes
  --no-drain            leave the pods to end with the reboot
  --ready-timeout TIME  how long the release may take to be Ready (default 10m)
  --retry               take a release that was rolled back here
  --rollback            go back to the release before
`

// upgrade returns the exit code.
func (p program) upgrade(ctx context.Context, args []string) int {
	request, err := parseUpgrade(args)
	if errors.Is(err, pflag.ErrHelp) {
		fmt.Fprint(p.stdout, upgradeUsage)
		return 0
	} else if err != nil {
		fmt.Fprintf(p.stderr, "imgbuild-firstboot: %v\n\n%s", err, upgradeUsage)
		return 2
	}
	return p.onNode(ctx, func(ctx context.Context, node *identity.Node) error { return p.upgradable(node).Do(ctx, request) })
}

func parseUpgrade(args []string) (r upgrade.Request, err error) {
	flags := pflag.NewFlagSet("upgrade", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.IntVar(&r.Sequence, "release", 0, "")
	flags.BoolVar(&r.DownloadOnly, "download-only", false, "")
	flags.BoolVar(&r.KeepPods, "no-drain", false, "")
	flags.DurationVar(&r.ReadyTimeout, "ready-timeout", upgrade.DefaultReadyTimeout, "")
	flags.BoolVar(&r.Retry, "retry", false, "")
	flags.BoolVar(&r.Rollback, "rollback", false, "")
	err = flags.Parse(args)
	sources := flags.Args()
	switch {
	case err != nil:
	case r.Sequence < 0 || r.ReadyTimeout < time.Minute:
		err = errors.New("--release must be at least 1, and --ready-timeout at least 1m")
	case r.Rollback && (len(sources) > 0 || r.Sequence > 0 || r.DownloadOnly):
		err = problem.New("--rollback uses what is on the disk", "leave out the repository, --release and --download-only")
	case r.Rollback:
	case len(sources) != 1:
		err = errors.New("name one repository, by its URL or its folder")
	default:
		r.Source, err = release.ParseSource(sources[0])
	}
	return r, err
}
