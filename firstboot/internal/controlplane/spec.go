package controlplane

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/text/problem"
)

// spec is the little of a Spec that the agent keeps in memory. Its Inventory has only the
// control planes, in order.
type spec struct {
	clusterspec.Spec
	digest string
	port   uint16
	pods   netip.Prefix
}

func newSpec(whole clusterspec.Spec) (spec, error) {
	_, portText, splitErr := net.SplitHostPort(whole.Cluster.Endpoint)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	pods, podsErr := netip.ParsePrefix(whole.Cluster.PodSubnet)
	s := spec{whole, whole.Digest(), uint16(port), pods}
	s.Inventory, s.Manifests, s.Pools = slices.Clone(whole.Inventory.ControlPlanes()), nil, nil
	if err := errors.Join(splitErr, portErr, podsErr); err != nil {
		return s, problem.Errorf("the cluster's settings are damaged (%w)", err).WithRemedy("correct cluster.toml")
	}
	for _, row := range s.Inventory {
		if s.several() && !row.Address.IsValid() {
			return s, problem.Errorf("%s is one of several control planes and has no address", row.Name).WithRemedy("give it one in the inventory")
		}
	}
	return s, nil
}

func (s spec) several() bool { return len(s.Inventory) > 1 }

func (s spec) names() []string {
	var names []string
	for _, row := range s.Inventory {
		names = append(names, row.Name)
	}
	return names
}

// nameOf knows a member that has never run by its address.
func (s spec) nameOf(member etcd.Member) string {
	if member.Name != "" {
		return member.Name
	}
	for _, row := range s.Inventory {
		if row.Address.Addr() == member.Address() {
			return row.Name
		}
	}
	return member.Address().String()
}

// withControlPlanesOf returns old, a Spec from a snapshot, for the machines that run now.
func withControlPlanesOf(now spec, old clusterspec.Spec) clusterspec.Spec {
	old.Cluster, old.LoadBalancer, old.Trust, old.Move = now.Cluster, now.LoadBalancer, now.Trust, now.Move
	old.ReleaseKeys = old.ReleaseKeys.Merge(now.ReleaseKeys)
	if slices.EqualFunc(old.Inventory.ControlPlanes(), now.Inventory, func(a, b clusterspec.Row) bool {
		return a.Name == b.Name && a.Address == b.Address && a.MAC == b.MAC && a.Serial == b.Serial
	}) {
		return old
	}
	former := old.Inventory.ControlPlanes()
	old.Inventory = append(slices.DeleteFunc(slices.Clone(old.Inventory), func(row clusterspec.Row) bool {
		return slices.ContainsFunc(slices.Concat(former, now.Inventory), func(other clusterspec.Row) bool { return overlap(row, other) })
	}), now.Inventory...)
	return old
}

func overlap(a, b clusterspec.Row) bool {
	return a.Name == b.Name || a.MAC != "" && a.MAC == b.MAC || a.Serial != "" && strings.EqualFold(a.Serial, b.Serial) ||
		a.Address.IsValid() && a.Address.Addr() == b.Address.Addr()
}

// readSpec returns the Spec in force, which at first is the image's.
func readSpec(root string) (whole clusterspec.Spec, encoded []byte, err error) {
	for _, path := range []string{clusterspec.CurrentPath, clusterspec.SeedPath} {
		if encoded, err = os.ReadFile(filepath.Join(root, path)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil {
			whole, err = clusterspec.Decode(encoded)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
		return whole, encoded, err
	}
	return whole, nil, problem.New(clusterspec.SeedPath+" is missing", "build the control plane's image with --cluster")
}
