package initrd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"filippo.io/age"

	"imgbuild/boot/install"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/netbootapi"
	"imgbuild/internal/api/sealing"
	"imgbuild/internal/osimage/bootlayout"
	"imgbuild/internal/osimage/netconf"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

const (
	askInterval = 5 * time.Second
	// serverTimeout without an answer restarts the machine, which then finds a new server or its disk.
	serverTimeout = 10 * time.Minute
	// reportTries is how often the end of an order is reported. A server that has missed it learns
	// it from the cluster, or at the machine's next boot.
	reportTries  = 12
	liveBootTime = 20 * time.Minute
)

// bootServed does what 'imgbuild serve' says.
func bootServed(ctx context.Context, args cmdline, server string) error {
	live, err := readLive()
	if err != nil {
		return err
	}
	if err := startNetwork(ctx, nil); err != nil {
		return err
	}
	client := netbootapi.Client{URL: server, HTTP: http.DefaultClient}
	order, err := awaitOrder(ctx, client, live)
	if err != nil {
		return err
	}
	report := func(progress netbootapi.Progress, message string, tries int) {
		for try := 1; try <= tries; try++ {
			err := client.Report(ctx, netbootapi.Report{Name: order.Name, Ticket: order.Ticket, Progress: progress, Message: fmt.Sprintf("%.1000s", message)})
			if err == nil || errors.Is(err, netbootapi.ErrRefused) || try == tries {
				return
			}
			time.Sleep(askInterval)
		}
	}
	working := func(message string) { report(netbootapi.Working, message, 1) }
	done := func() { report(netbootapi.Done, "", reportTries) }
	root := &remoteRoot{from: server + netbootapi.ImagePath(live.Commit)}
	if order.Install.To != "" {
		plan := install.Plan{Install: order.Install, Installation: order.Installation, Replace: order.Replace, Ignition: order.Ignition,
			Live: live, Sealed: sealedImage()}
		err = runInstall(ctx, plan, root, nil, working, done)
	} else {
		working("fetching the system")
		err = runDiskless(ctx, args, root, order.Ignition, done)
	}
	if err != nil {
		report(netbootapi.Failed, err.Error(), reportTries)
	}
	return err
}

func runDiskless(ctx context.Context, args cmdline, root rootImage, config []byte, done func()) error {
	if err := setTimeLimit(ctx, liveBootTime); err != nil {
		return err
	}
	if _, err := root.path(ctx, nil, true); err != nil {
		return err
	}
	done() // The system's own network may not reach the server.
	ignition, err := fetchConfig(ctx, args, bootlayout.IgnitionInInitramfs, config)
	if err != nil {
		return err
	}
	return runLive(ctx, ignition, root, config)
}

func awaitOrder(ctx context.Context, client netbootapi.Client, live bootlayout.Live) (netbootapi.Order, error) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return netbootapi.Order{}, err
	}
	claim := netbootapi.Claim{HasSystem: install.HasSystem(install.Disks(ctx)), Hardware: readHardware(), Commit: live.Commit, Key: key.Recipient().String()}
	// The machine says this itself, as the server's words may be anybody's.
	say("the fingerprint of this machine is %s", netbootapi.Fingerprint(claim.Key))
	var said string
	for answered, unlimited := time.Now(), false; ; time.Sleep(askInterval) {
		answer, err := client.Claim(ctx, claim)
		switch {
		case errors.Is(err, netbootapi.ErrRefused), err != nil && time.Since(answered) > serverTimeout:
			return netbootapi.Order{}, fmt.Errorf("'imgbuild serve' gives no order: %w", err)
		case err != nil:
			answer.Message = fmt.Sprintf("'imgbuild serve' does not answer: %v", err)
		case answer.Verdict == netbootapi.Go:
			return openOrder(answer, key)
		case answer.Verdict == netbootapi.Restart:
			say("restarting: %s", answer.Message)
			return netbootapi.Order{}, restart()
		default:
			answered = time.Now()
		}
		// An operator may take days, and a restart would change the fingerprint.
		unlimited = unlimited || setTimeLimit(ctx, 0) == nil
		if answer.Message != said {
			said = answer.Message
			say("waiting: %s", said)
		}
	}
}

// openOrder takes no order on a sealed machine but one that the sealing key has signed for this boot.
func openOrder(answer netbootapi.Answer, key *age.X25519Identity) (netbootapi.Order, error) {
	image := sealedImage()
	if image == nil {
		return netbootapi.Open(answer.Order, key)
	}
	if !image.Trust.Verify(sealing.ForOrder, answer.Order, answer.Signature) {
		return netbootapi.Order{}, problem.Errorf("the server's order is not signed with the sealing key %s", image.Trust.KeyID).
			WithRemedy("check which machine answers DHCP")
	}
	order, err := netbootapi.Open(answer.Order, key)
	if err == nil {
		order.Ignition, err = image.Trust.OpenConfig(order.Ignition)
	}
	return order, err
}

func readHardware() (hardware clusterspec.Hardware) {
	for _, link := range netconf.WiredLinks() {
		hardware.MACs = append(hardware.MACs, link.Attrs().HardwareAddr.String())
	}
	for _, name := range []string{"board_serial", "product_serial"} {
		if serial := fileio.Text("/sys/class/dmi/id", name); !clusterspec.IsPlaceholder(serial) {
			hardware.Serial = serial
		}
	}
	return hardware
}
