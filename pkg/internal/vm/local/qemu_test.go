package local

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/pkg/internal/vm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestMachinesReachTheLANOnlyThroughAnInheritedSocket(t *testing.T) {
	tools, dir := t.TempDir(), filepath.Join(t.TempDir(), strings.Repeat("long", 30), "machines")
	script := fmt.Sprintf("#!/bin/sh\necho \"$@\" $(readlink /proc/$$/fd/3) >%s/arguments\n", tools)
	must(t, os.WriteFile(filepath.Join(tools, vm.QEMU{}.Program()), []byte(script), 0o700))
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	h := connectedHost(t, dir)
	r := record{Name: "cp-1", MAC: "52:54:00:00:00:01", Address: netip.MustParseAddr("192.168.200.10")}
	must(t, h.engine.start(t.Context(), filepath.Join(dir, r.Name), r, ""))
	arguments, err := os.ReadFile(filepath.Join(tools, "arguments"))
	must(t, err)
	if text := string(arguments); !strings.Contains(text, "-netdev socket,id=lan,fd=3 ") || !strings.Contains(text, " socket:[") {
		t.Fatalf("QEMU gets %s", text)
	}
	if info, err := os.Stat(filepath.Join(dir, lanName)); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the socket's folder is %v (%v)", info, err)
	}
	if machines, err := h.Machines(t.Context()); err != nil || len(machines) > 0 {
		t.Errorf("the machines are %v (%v)", machines, err)
	}
}

func connectedHost(t *testing.T, dir string) *Host {
	h := QEMU(vm.NewOwner("lab", "test", dir), dir, false)
	t.Cleanup(func() {
		must(t, h.Destroy(context.Background()))
		if left := findProcesses(h.owner); len(left) > 0 {
			t.Errorf("%v still run", left)
		}
	})
	for range 2 {
		must(t, h.Connect(t.Context(), netip.Prefix{}, nil))
	}
	return h
}
