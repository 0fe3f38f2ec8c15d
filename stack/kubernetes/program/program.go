// Package program starts one of several Kubernetes programs that share a binary.
package program

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/component-base/cli"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"

	// Upstream's programs have this log format and these metrics.
	_ "k8s.io/component-base/logs/json/register"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
)

// Set has a function for each program's name, which runs it and returns its exit status.
type Set map[string]func() int

// OnEveryNode returns the programs that both roles run.
func OnEveryNode() Set {
	return Set{
		"kubelet":    func() int { return cli.Run(kubelet.NewKubeletCommand(context.Background())) },
		"kube-proxy": func() int { return cli.Run(proxy.NewProxyCommand()) },
	}
}

// Run runs the program by whose name the binary was called, and exits.
func (s Set) Run() {
	run, known := s[filepath.Base(os.Args[0])]
	if !known {
		fmt.Fprintln(os.Stderr, "Call this binary through a link with one of these names:", strings.Join(slices.Sorted(maps.Keys(s)), ", "))
		os.Exit(2)
	}
	os.Exit(run())
}
