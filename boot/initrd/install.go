package initrd

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"imgbuild/boot/install"
	"imgbuild/internal/sys/command"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/nodeconfig"
)

// Kernel arguments for a boot server or an operator. They go before the config's [install].
const (
	installToArg = "imgbuild.install-to"
	wipeArg      = "imgbuild.wipe"
)

// installTime bounds an installation, which the usual limit on a boot would cut short on slow flash.
const installTime = 2 * time.Hour

func wantedInstall(args cmdline, config []byte) (wanted nodeconfig.Install, err error) {
	parsed, err := parseConfig(config)
	if text, found := inlineFiles(parsed)[nodeconfig.ConfigPath]; found {
		var node nodeconfig.Config
		node, err = nodeconfig.ParseConfig(text)
		wanted = node.Install
	}
	// The config's wipe was meant for the config's disk.
	if to, given := args.value(installToArg); to == "none" {
		wanted = nodeconfig.Install{}
	} else if given {
		wanted = nodeconfig.Install{To: to}
	}
	if value, given := args.value(wipeArg); given {
		wanted.Wipe = value == "" || value == "1" || value == "yes" || value == "true"
	}
	return wanted, err
}

// installFromMedium names the installation after the medium, so that a machine which boots it
// again finds its work done.
func installFromMedium(ctx context.Context, args cmdline, root rootImage, wanted nodeconfig.Install, embedded, carried []byte) error {
	live, err := readLive()
	if err != nil {
		return err
	}
	url, _ := args.value(configURLArg)
	installation := fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q", live.Commit, embedded, url)))
	plan := install.Plan{Install: wanted, Installation: installation, Ignition: carried, Live: live, Sealed: sealedImage()}
	return runInstall(ctx, plan, root, embedded, func(string) {}, func() {})
}

// runInstall ends in the installed system, unless it fails. done is called once that is whole.
func runInstall(ctx context.Context, plan install.Plan, root rootImage, embedded []byte, working func(string), done func()) error {
	disk, action, err := plan.Choose(ctx)
	if err != nil {
		return err
	}
	switch action {
	case install.StartFinished:
		done()
		say("%s has this system already: starting it", disk)
		return install.Start(ctx, disk)
	case install.StartEarlier:
		done()
		say("%s has another system, which has run and may hold data: starting it. "+
			"To replace it, use an image with --wipe, or 'imgbuild nodes reinstall'", disk)
		return install.Start(ctx, disk)
	}
	if err := setTimeLimit(ctx, installTime); err != nil {
		return err
	}
	say("checking the system, to install it to %s", disk)
	working("fetching the system")
	image, err := root.path(ctx, embedded, true)
	if err == nil {
		err = mountImage(ctx, image)
	}
	for _, hollow := range plan.Live.Hollow {
		if err == nil {
			err = fillHollow(hollow)
		}
	}
	if err != nil {
		return err
	}
	say("installing to %s", disk)
	working("writing to " + disk.String())
	if err := plan.Write(ctx, disk, imageDir); err != nil {
		return err
	}
	if err := install.AddBootEntry(ctx, disk); err != nil {
		say("the disk has no boot entry, so the firmware must find it by itself: %v", err)
	}
	done()
	say("installed: restarting")
	return restart()
}

// setTimeLimit moves the moment, counted from now, at which systemd restarts a boot that hangs.
// Zero means never.
func setTimeLimit(ctx context.Context, limit time.Duration) error {
	const dropIn = "/run/systemd/system/initrd.target.d/later.conf"
	seconds := "infinity"
	if limit > 0 {
		seconds = fmt.Sprint(int((time.Since(started) + limit).Seconds()))
	}
	if _, err := fileio.Keep(dropIn, []byte("[Unit]\nJobTimeoutSec="+seconds+"\nJobRunningTimeoutSec=infinity\n"), 0o644); err != nil {
		return err
	}
	return command.Run(ctx, "systemctl", "daemon-reload")
}

// started is about when systemd began to count.
var started = time.Now()
