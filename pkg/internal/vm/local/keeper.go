package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"imgbuild/internal/sys/nsnode"
	"imgbuild/pkg/internal/image"
)

// A keeper is this program started again, to outlast the command. It stands in for a machine's
// hardware, holds the namespace of a LAN, or is the switch of a LAN.
const (
	keeperName   = "imgbuild-lab-keeper"
	dutyVariable = "IMGBUILD_DUTY"
	// keeperStarted is what a keeper says on descriptor 3, in place of an error.
	keeperStarted = "started"
)

// duty is empty for the keeper of a LAN's namespace.
type duty struct {
	// SwitchDir is the folder of a switch's socket.
	SwitchDir string
	LANKeeper int
	ISO       string
	Machine   nsnode.Machine
}

func startKeeper(tag string, d duty) error {
	text, err := json.Marshal(d)
	if err != nil {
		return err
	}
	answers, answer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer answers.Close()
	keeper := &exec.Cmd{Path: "/proc/self/exe", Args: []string{keeperName}, Dir: "/", ExtraFiles: []*os.File{answer},
		Env: []string{tagVariable + "=" + tag, dutyVariable + "=" + string(text)}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if d.ISO == "" && d.SwitchDir == "" {
		keeper.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	if err := errors.Join(keeper.Start(), answer.Close()); err != nil {
		return fmt.Errorf("cannot start a process of the lab: %w", err)
	}
	go func() { _ = keeper.Wait() }() // for a caller that outlives it
	if said, _ := io.ReadAll(answers); string(said) != keeperStarted {
		return fmt.Errorf("cannot start a process of the lab: %s", said)
	}
	return nil
}

func init() {
	if os.Args[0] != keeperName {
		return
	}
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM) // It is never undone.
	syscall.CloseOnExec(3)
	answer := os.NewFile(3, "answer")
	say := func(text string) {
		fmt.Fprint(answer, text)
		_ = answer.Close()
	}
	if err := keep(ctx, func() { say(keeperStarted) }); err != nil {
		say(err.Error())
		os.Exit(1)
	}
	os.Exit(0)
}

func keep(ctx context.Context, started func()) error {
	var d duty
	if err := json.Unmarshal([]byte(os.Getenv(dutyVariable)), &d); err != nil {
		return err
	}
	if d.SwitchDir != "" {
		return runSwitch(ctx, d.SwitchDir, started)
	}
	if d.ISO == "" {
		started()
		<-ctx.Done()
		return nil
	}
	lan, lanErr := openLAN(d.LANKeeper)
	offset, length, isoErr := image.FindLiveRoot(d.ISO)
	if err := errors.Join(lanErr, isoErr); err != nil {
		return err
	}
	root, err := nsnode.AttachLoop(d.ISO, offset, length)
	if err != nil {
		return err
	}
	defer root.Close()
	d.Machine.Device = root.Name()
	for {
		network, err := lan.Attach(d.Machine.Hardware.MAC)
		if err != nil {
			return err
		}
		boot, err := d.Machine.PowerOn(network)
		if err != nil {
			return err
		}
		started()
		select {
		case <-ctx.Done():
		case <-boot.Ended:
		}
		if err := boot.PowerCut(); err != nil || ctx.Err() != nil || !boot.AskedForReboot() {
			return err
		}
	}
}
