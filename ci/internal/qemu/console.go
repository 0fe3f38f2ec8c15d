//go:build integration

package qemu

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

const bootFailed = "imgbuild: boot failed"

var terminalCodes = regexp.MustCompile(`\x1b\[[0-9;?!=]*[a-zA-Z]|\x1b.|\r`)

func (vm *VM) consoleFile() string { return filepath.Join(vm.dir, fmt.Sprint("console-", vm.boots)) }

// Console returns what the serial port has shown since the power came on.
func (vm *VM) Console() string {
	text, _ := os.ReadFile(vm.consoleFile())
	return terminalCodes.ReplaceAllString(string(text), "")
}

// WaitConsole waits for text that matches pattern, and returns the match and its groups.
func (vm *VM) WaitConsole(t testing.TB, pattern string) (match []string) {
	t.Helper()
	wanted := regexp.MustCompile(pattern)
	vm.Wait(t, "the console to show "+pattern, func() bool {
		match = wanted.FindStringSubmatch(vm.Console())
		return match != nil
	})
	return match
}

// Wait waits for done. It gives up at once on a boot that fails, unless what expects that.
func (vm *VM) Wait(t testing.TB, what string, done func() bool) {
	t.Helper()
	need.Eventually(t, Timeout, what, func() error {
		if done() {
			return nil
		}
		console := vm.Console()
		select {
		case <-vm.exited:
			t.Fatal("QEMU has exited")
		default:
		}
		if strings.Contains(console, "grub> ") || strings.Contains(console, bootFailed) && !strings.Contains(what, bootFailed) {
			t.Fatal("the boot failed")
		}
		return fmt.Errorf("it ends with %q", tail(console, 1))
	})
}

// WaitReady waits for the agent to say that the node is Ready, and returns the node's name.
func (vm *VM) WaitReady(t testing.TB) string {
	t.Helper()
	return vm.WaitConsole(t, `imgbuild: Ready: ([a-z0-9.-]+)\s`)[1]
}

func tail(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// Type types a line of lower-case letters and dashes on the keyboard.
func (vm *VM) Type(t testing.TB, line string) {
	t.Helper()
	for _, key := range append(strings.Split(line, ""), "ret") {
		_, err := fmt.Fprintln(vm.monitor, "sendkey", strings.ReplaceAll(key, "-", "minus"), 50)
		testneed.Must(t, err)
		time.Sleep(150 * time.Millisecond) // A guest that sees a key held down repeats it.
	}
}

// Send writes a line to the serial port of a guest with a Board.
func (vm *VM) Send(t testing.TB, line string) {
	t.Helper()
	port, err := net.Dial("unix", vm.board.serialSocket())
	testneed.Must(t, err)
	// QEMU drops what it has not read when the socket closes, so that stays open until the test ends.
	if vm.serial != nil {
		_ = vm.serial.Close()
	}
	vm.serial = port
	t.Cleanup(func() { _ = port.Close() })
	go func() { _, _ = io.Copy(io.Discard, port) }()
	_, err = fmt.Fprintln(port, line)
	testneed.Must(t, err)
}
