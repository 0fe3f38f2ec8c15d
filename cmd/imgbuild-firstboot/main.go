// Command imgbuild-firstboot makes a machine a node of its cluster, and keeps it one.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"imgbuild/firstboot/agent"
)

// version is set at link time.
var version = "devel"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := agent.Main(ctx, version, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}
