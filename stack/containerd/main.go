// Command containerd is containerd and ctr in one binary. The shim cannot share it: it would load
// containerd's plugins.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	daemon "github.com/containerd/containerd/v2/cmd/containerd/command"
	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins"
)

func main() {
	name, newApp := filepath.Base(os.Args[0]), daemon.App
	if name == "ctr" {
		newApp = ctr.New
	}
	if err := newApp().Run(os.Args); err != nil {
		fmt.Fprintln(os.Stderr, name+":", err)
		os.Exit(1)
	}
}
