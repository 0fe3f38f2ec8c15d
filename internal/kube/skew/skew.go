// Package skew is Kubernetes' version skew policy.
package skew

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"imgbuild/internal/text/problem"
)

// maxKubeletLag is how many minor versions a kubelet may be behind an API server.
const maxKubeletLag = 3

// Minor is a version without its patch level, which the policy never looks at.
type Minor struct{ major, minor int }

// MinorOf reads a version such as v1.34.3. It is zero for anything else.
func MinorOf(version string) (m Minor) {
	if _, err := fmt.Sscanf(strings.TrimPrefix(version, "v"), "%d.%d", &m.major, &m.minor); err != nil {
		return Minor{}
	}
	return m
}

func (m Minor) String() string { return fmt.Sprintf("%d.%d", m.major, m.minor) }

// Next is the minor version after m.
func (m Minor) Next() Minor { return Minor{m.major, m.minor + 1} }

// Before reports whether m is the older.
func (m Minor) Before(other Minor) bool { return compare(m, other) < 0 }

func compare(a, b Minor) int {
	return cmp.Or(cmp.Compare(a.major, b.major), cmp.Compare(a.minor, b.minor))
}

// Node is a node's name and its version of Kubernetes.
type Node struct{ Name, Version string }

// Check fails unless those API servers and kubelets may be in one cluster at one time. A version
// that cannot be read is passed over.
func Check(apiServers, kubelets []Node) error {
	apiServers, kubelets = byAge(apiServers), byAge(kubelets)
	if len(apiServers) == 0 {
		return nil
	}
	oldest, newest := apiServers[0], apiServers[len(apiServers)-1]
	if oldest.minor().Next().Before(newest.minor()) {
		return problem.Errorf("API servers may be one minor version apart, and %s would have %s beside %s on %s",
			newest.Name, newest.minor(), oldest.minor(), oldest.Name).
			WithRemedy("upgrade all control planes one version at a time")
	}
	if len(kubelets) == 0 {
		return nil
	}
	if ahead := kubelets[len(kubelets)-1]; oldest.minor().Before(ahead.minor()) {
		return problem.Errorf("a kubelet may not be newer than an API server, and %s would have %s while %s has %s",
			ahead.Name, ahead.minor(), oldest.Name, oldest.minor()).
			WithRemedy("upgrade the control planes first")
	}
	behind := kubelets[0]
	if reach := (Minor{behind.minor().major, behind.minor().minor + maxKubeletLag}); reach.Before(newest.minor()) {
		return problem.Errorf("a kubelet may be %d minor versions behind an API server, and %s would have %s while %s has %s",
			maxKubeletLag, behind.Name, behind.minor(), newest.Name, newest.minor()).
			WithRemedy("upgrade %s first", behind.Name)
	}
	return nil
}

func (n Node) minor() Minor { return MinorOf(n.Version) }

func byAge(nodes []Node) []Node {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.minor() == Minor{} })
	slices.SortStableFunc(nodes, func(a, b Node) int { return compare(a.minor(), b.minor()) })
	return nodes
}
