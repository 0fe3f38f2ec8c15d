package stack

import (
	"slices"
	"strings"

	"imgbuild/internal/kube/skew"
	"imgbuild/internal/text/problem"
)

// CheckEtcdStep fails if etcd forbids a member the later version to, while any member has from.
// A version that cannot be read is passed over.
func CheckEtcdStep(from, to string) error {
	old, next := skew.MinorOf(from), skew.MinorOf(to)
	if old == (skew.Minor{}) || !old.Before(next) {
		return nil
	}
	if old.Next().Before(next) {
		return problem.Errorf("a control plane cannot skip from etcd %s to %s", old, next).WithRemedy("upgrade to %s first", old.Next())
	}
	for _, stone := range etcdSteppingStones {
		if skew.MinorOf(stone) == old && !IsPatchOf(from, stone) {
			return problem.Errorf("etcd %s needs %s or later on every member before it, and not %s", next, stone, strings.TrimSuffix(from, "-0")).
				WithRemedy("release the running Kubernetes again with this imgbuild, and roll that out first")
		}
	}
	return nil
}

// CheckPair fails unless imgbuild takes that Kubernetes with that etcd. A worker has no etcd.
func CheckPair(kubernetes, etcd string) error {
	line, err := LineOf(kubernetes)
	if err == nil && etcd != "" && skew.MinorOf(etcd) != skew.MinorOf(line.Etcd) {
		return problem.Errorf("Kubernetes %s needs etcd %s, and not %s", line.Minor(), skew.MinorOf(line.Etcd), skew.MinorOf(etcd)).
			WithRemedy("build it again with this imgbuild")
	}
	return err
}

// Path returns the releases that take a control plane from those versions to the default, in order.
func Path(kubernetes, etcd string) (steps []Line) {
	at := slices.IndexFunc(Lines, func(l Line) bool { return l.Minor() == skew.MinorOf(kubernetes) })
	if at < 0 || at == len(Lines)-1 {
		return nil
	}
	if CheckEtcdStep(etcd, Lines[at+1].Etcd) != nil {
		rebuild := Lines[at]
		rebuild.Kubernetes = kubernetes
		steps = append(steps, rebuild)
	}
	return append(steps, Lines[at+1:]...)
}
