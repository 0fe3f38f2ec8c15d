// Command imgbuild-routes keeps a node's routes to other nodes' pods, and enforces NetworkPolicy. It runs in a DaemonSet.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"imgbuild/addons/policy"
	"imgbuild/addons/routes"
	"imgbuild/internal/api/attachment"
	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/sys/hostnet"
)

func main() {
	options := routes.Options{ProblemPath: hostnet.ProblemPath, Log: slog.Default()}
	flag.StringVar(&options.NodeName, "node", "", "this node's `name`")
	flag.TextVar(&options.PodSubnet, "pod-subnet", options.PodSubnet, "the cluster's pod subnet, as a `CIDR`")
	flag.Parse()
	if options.NodeName == "" || !options.PodSubnet.IsValid() || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "usage: imgbuild-routes --node NAME --pod-subnet CIDR")
		os.Exit(2)
	}
	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "imgbuild-routes:", err)
		os.Exit(1)
	}
}

func run(options routes.Options) error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	// Every node decodes every Node's updates, so the cheaper encoding counts.
	config.ContentType = runtime.ContentTypeProtobuf
	// Each new pod makes a request, and a node may start a hundred at once.
	config.QPS = -1
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	client, err := kubeclient.New(config, httpClient)
	if err != nil {
		return err
	}
	options.Nodes = client.Nodes()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return routes.Run(ctx, options) })
	// This is no flag, because the DaemonSet also runs the program of a node's earlier release.
	if os.Getenv("NETWORK_POLICY") == "true" {
		parts.Go(func() error {
			return policy.Run(ctx, policy.Options{
				Pods: client.Pods(""), Namespaces: client.Namespaces(), Policies: client.NetworkPolicies(),
				NodeName: options.NodeName, IPv4: options.PodSubnet.Addr().Is4(), Dir: attachment.NodeDir, Log: options.Log,
			})
		})
	}
	return parts.Wait()
}
