// imgbuild-controller does for nodes what they may not do for themselves.
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"imgbuild/controller"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := controller.Main(ctx, os.Args[1:], slog.New(slog.NewTextHandler(os.Stderr, nil)))
	stop()
	os.Exit(code)
}
