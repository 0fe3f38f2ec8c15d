package controlplane

import (
	"cmp"
	"context"
	"net/netip"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/text/problem"
)

// These answer other parts of the agent, and its commands, from the machine's files.

// IsMember reports whether the machine under root runs an etcd that this package looks after.
func IsMember(root string) bool {
	return dataUnder(root).Exists() && fileio.Exists(root, clusterspec.CurrentPath)
}

// LastRan returns the latest time that a control plane's files know to have passed. It is zero on a worker.
func LastRan(root string) (last time.Time) {
	if data := dataUnder(root); data.Exists() {
		last = data.LastWritten()
	}
	_, _, specErr := readSpec(root)
	if cas, err := cert.CertsFromFile(filepath.Join(root, kubelet.CAPath)); err == nil && specErr == nil && cas[0].NotBefore.After(last) {
		last = cas[0].NotBefore
	}
	return last
}

// Endpoint returns the HOST:PORT of the cluster of the machine under root, and whether other control planes may serve it.
func Endpoint(root string) (endpoint string, several bool) {
	whole, _, _ := readSpec(root) // Without one, there is no other that it knows of.
	return whole.Cluster.Endpoint, len(whole.Inventory.ControlPlanes()) > 1
}

// Versions returns the versions of the other control planes and of the workers, which a kubelet may not list.
func Versions(ctx context.Context, own string) (controlPlanes, workers []skew.Node, err error) {
	current, err := currentSpec()
	if err != nil {
		return nil, nil, err
	}
	authority, err := clustertls.LoadAuthority(clustertls.PKIDir)
	if err != nil {
		return nil, nil, err
	}
	client, err := connect(authority, clustertls.Masters, netip.AddrPortFrom(etcd.Local, current.port))
	if err != nil {
		return nil, nil, err
	}
	defer client.Close()
	nodes, err := client.NodeVersions(ctx)
	for _, node := range nodes {
		if one := (skew.Node{Name: node.Name, Version: node.Version}); !node.ControlPlane {
			workers = append(workers, one)
		} else if node.Name != own {
			controlPlanes = append(controlPlanes, one)
		}
	}
	return controlPlanes, workers, err
}

// CheckRemoved fails unless the machine under root is one that Rejoin is for.
func CheckRemoved(root string) error {
	r, err := loadRecord(filepath.Join(root, recordPath), dataUnder(root))
	if err == nil && r.Step != stepRemoved {
		return problem.New("this machine is not a control plane that was removed from its cluster", "see 'imgbuild-firstboot status'")
	}
	return err
}

// Rejoin has a removed control plane set its data aside and join as a new member. The agent
// must not be running.
func Rejoin(root string) error {
	path, data := filepath.Join(root, recordPath), dataUnder(root)
	r, err := loadRecord(path, data)
	if err := cmp.Or(err, CheckRemoved(root)); err != nil {
		return err
	}
	if err := data.SetAside(); err != nil {
		return err
	}
	r.begin(stepWaiting)
	return r.store(path)
}

func currentSpec() (spec, error) {
	whole, _, err := readSpec("/")
	if err != nil {
		return spec{}, err
	}
	return newSpec(whole)
}
