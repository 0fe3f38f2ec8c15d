// Command imgbuild builds immutable OS images for Kubernetes nodes.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"imgbuild/pkg/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// The first signal lets the command clean up. A second ends it at once.
	context.AfterFunc(ctx, stop)
	code := cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}
