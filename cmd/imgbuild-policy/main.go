// Command imgbuild-policy is a chained CNI plugin. It keeps a pod from starting until its NetworkPolicy rules are loaded.
package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/version"

	"imgbuild/internal/api/attachment"
)

// podArgs has the names that the kubelet gives to the keys of CNI_ARGS.
type podArgs struct {
	types.CommonArgs
	K8S_POD_NAMESPACE, K8S_POD_NAME, K8S_POD_UID types.UnmarshallableString
}

func main() {
	skel.PluginMainFuncs(skel.CNIFuncs{
		Add:   add,
		Del:   func(args *skel.CmdArgs) error { return attachment.NodeDir.Remove(args.ContainerID) },
		Check: func(*skel.CmdArgs) error { return nil },
	}, version.PluginSupports("1.0.0", "1.1.0"), "CNI plugin "+attachment.Plugin)
}

func add(args *skel.CmdArgs) error {
	var config struct {
		PrevResult types100.Result `json:"prevResult"`
	}
	var pod podArgs
	if err := errors.Join(json.Unmarshal(args.StdinData, &config), types.LoadArgs(args.Args, &pod)); err != nil {
		return err
	}
	for _, ip := range config.PrevResult.IPs {
		a := attachment.Attachment{
			Sandbox: args.ContainerID, Namespace: string(pod.K8S_POD_NAMESPACE), Name: string(pod.K8S_POD_NAME), UID: string(pod.K8S_POD_UID),
		}
		if err := a.Address.UnmarshalText([]byte(ip.Address.IP.String())); err != nil {
			return err
		}
		if err := attachment.NodeDir.Add(a); err != nil {
			return err
		}
		if err := attachment.NodeDir.Await(context.Background(), a); err != nil {
			return err
		}
	}
	return config.PrevResult.Print()
}
