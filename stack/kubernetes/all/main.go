// Command all is the seven Kubernetes programs of a control plane in one binary.
package main

import (
	"flag"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app"
	kubeadmerrors "k8s.io/kubernetes/cmd/kubeadm/app/util/errors"

	"imgbuild/stack/kubernetes/program"

	// A CronJob may name a time zone, and the pods' images have no zone files.
	_ "time/tzdata"
	// kubectl can log in through OIDC.
	_ "k8s.io/client-go/plugin/pkg/client/auth"
)

func main() {
	programs := program.OnEveryNode()
	programs["kube-apiserver"] = func() int { return cli.Run(apiserver.NewAPIServerCommand()) }
	programs["kube-controller-manager"] = func() int { return cli.Run(controllermanager.NewControllerManagerCommand()) }
	programs["kube-scheduler"] = func() int { return cli.Run(scheduler.NewSchedulerCommand()) }
	// These two exit by themselves after an error.
	programs["kubeadm"] = func() int {
		forgetGlobalFlags()
		kubeadmerrors.HandleError(kubeadm.Run())
		return 0
	}
	programs["kubectl"] = func() int {
		forgetGlobalFlags()
		// kubectl looks for plugins, and logs that, before it parses its flags.
		_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args))
		kubectlutil.CheckErr(cli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()))
		return 0
	}
	programs.Run()
}

// forgetGlobalFlags drops those that the other programs' packages have registered, which kubeadm and kubectl would offer.
func forgetGlobalFlags() {
	flag.CommandLine = flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	pflag.CommandLine = pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
}
