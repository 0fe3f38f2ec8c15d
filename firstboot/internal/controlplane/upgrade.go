package controlplane

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/kube/skew"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
)

const (
	snapshotDir   = "/var/lib/imgbuild/snapshots"
	keptSnapshots = 3
)

// followImage takes up the versions that the static pods are to have.
func (s *supervisor) followImage() {
	next := s.options.PodImage()
	if next.Kubernetes != s.image.Kubernetes || next.EtcdTag != s.image.EtcdTag {
		s.running.serving, s.imageServes = false, false
	}
	s.image = next
}

// reportImage is for a control plane whose etcd and API server answer.
func (s *supervisor) reportImage(ctx context.Context) {
	if !s.imageServes && checkControllerManager(ctx) == nil {
		s.imageServes = true
		s.options.Serves(s.image)
	}
}

// IsMember reports whether the machine under root runs an etcd that this package looks after.
func IsMember(root string) bool {
	return dataUnder(root).Exists() && nodefile.Exists(root, clusterspec.CurrentPath)
}

func currentSpec() (spec, error) {
	data, err := os.ReadFile(clusterspec.CurrentPath)
	if err != nil {
		return spec{}, err
	}
	whole, err := clusterspec.Decode(data)
	if err != nil {
		return spec{}, err
	}
	return newSpec(whole)
}

// Endpoint returns the cluster's HOST:PORT, and whether other control planes may serve it.
func Endpoint() (endpoint string, several bool) {
	current, _ := currentSpec() // Without one, there is no other that it knows of.
	return current.Cluster.Endpoint, current.several()
}

// Versions returns those of the other control planes and of the workers, which a kubelet may not list.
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

func connectEtcd() (*etcd.Client, error) {
	authority, err := clustertls.LoadAuthority(filepath.Join(clustertls.PKIDir, "etcd"))
	if err != nil {
		return nil, err
	}
	own, err := authority.Issue(userName, clustertls.ControlPlanes)
	return etcd.NewClient(own, authority.Certificate()), err
}

// CheckQuorumWithout fails if a reboot of this machine would cost etcd a quorum that could be kept.
func CheckQuorumWithout(ctx context.Context) error {
	client, err := connectEtcd()
	if err != nil {
		return err
	}
	list, err := client.KnownMembers(ctx, etcd.Local)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil // It has no vote to lose, and the new release may be the cure.
	} else if err != nil {
		return problem.Errorf("etcd does not answer (%w)", err).WithRemedy("start the other control planes first")
	}
	others := slices.DeleteFunc(list.Members, func(m etcd.Member) bool { return m.Learner || m.ID == list.Header.Member })
	// With one member or two there is no quorum to keep, only an outage to keep short.
	if up, down := sortByHealth(ctx, client, others); len(down) > 0 && len(up) <= (len(others)+1)/2 {
		return problem.Errorf("a reboot would cost etcd its quorum, as %s is down", strings.Join(down, ", ")).WithRemedy("start or remove that first")
	}
	return nil
}

// SaveSnapshot keeps one of etcd on this machine, with that name.
func SaveSnapshot(ctx context.Context, name string) error {
	client, err := connectEtcd()
	if err == nil {
		err = saveSnapshot(ctx, client, name)
	}
	if err != nil {
		return fmt.Errorf("cannot save a snapshot of etcd in %s: %w", snapshotDir, err)
	}
	return nil
}

func saveSnapshot(ctx context.Context, client *etcd.Client, name string) error {
	if err := os.MkdirAll(snapshotDir, 0o700); err != nil {
		return err
	}
	file, err := atomicfile.Create(filepath.Join(snapshotDir, name+".db"), 0o600)
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err = client.KnownMembers(ctx, etcd.Local); err == nil {
		err = client.Snapshot(ctx, file)
	} else {
		err = etcd.DataDir.Snapshot(file)
	}
	if err == nil {
		err = file.Commit()
	}
	if err == nil {
		dropOldSnapshots(name + ".db")
	}
	return err
}

// dropOldSnapshots spares the newest by name, since the clock may have been wrong. What it cannot
// remove costs only room.
func dropOldSnapshots(newest string) {
	entries, _ := os.ReadDir(snapshotDir)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		return entry.Name() == newest || !strings.Contains(entry.Name(), "kubernetes-")
	})
	written := func(entry os.DirEntry) time.Time {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), ".db") {
			return info.ModTime()
		}
		return time.Time{}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return written(b).Compare(written(a)) })
	for _, entry := range entries[min(len(entries), keptSnapshots-1):] {
		_ = os.Remove(filepath.Join(snapshotDir, entry.Name()))
	}
}
