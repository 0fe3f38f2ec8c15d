package clusterstate

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/pkg/nodeconfig"
)

// SettingsOrderAnnotation holds the controller's SettingsOrder.
const SettingsOrderAnnotation = "imgbuild/settings-order"

// PoolDigests has a digest of each pool's kubelet config and host settings. The key "" is for all other pools.
type PoolDigests map[string]string

// DigestsOf returns those of a Spec.
func DigestsOf(spec clusterspec.Spec) PoolDigests {
	digests := PoolDigests{}
	for _, pool := range slices.AppendSeq(slices.AppendSeq([]string{""}, maps.Keys(spec.Pools)), maps.Keys(spec.Hosts.Pools)) {
		host, _ := json.Marshal(spec.Hosts.Of(pool)) // Strings cannot fail.
		digests[pool] = shortDigest(string(host) + spec.Pools[pool])
	}
	return digests
}

// Of returns a pool's digest.
func (d PoolDigests) Of(pool string) string { return cmp.Or(d[pool], d[""]) }

func shortDigest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }

// Setup is all the settings of one node that reach it in waves.
type Setup struct {
	Pool string `json:"pool"`
	// Digest stands for the pool's settings, which the node reads from the public ConfigMap. Many programs may patch
	// a Node, and none of them must be able to give it an SSH key.
	Digest  string             `json:"digest"`
	Network nodeconfig.Network `json:"network,omitzero"`
	Address netip.Prefix       `json:"address,omitzero"`
}

// SetupOf returns what the machine of a row is to have. The row may be zero.
func SetupOf(spec clusterspec.Spec, digests PoolDigests, row clusterspec.Row, role nodeconfig.Role) Setup {
	pool := cmp.Or(row.Pool, string(role))
	return Setup{Pool: pool, Digest: digests.Of(pool), Network: spec.NetworkOf(row), Address: row.Address}
}

// SettingsOrder says that it is a node's turn to take a Setup.
type SettingsOrder struct {
	Setup
	// Change is the digest of the Spec that has brought it. It is empty in a node's first order, which is in no wave.
	Change string `json:"change,omitempty"`
}

// String returns the annotation's value.
func (o SettingsOrder) String() string {
	text, _ := json.Marshal(o) // The type holds nothing that could fail.
	return string(text)
}

// OrderIn returns the SettingsOrder among a Node's annotations, and its ID. That is empty if there is none.
func OrderIn(annotations map[string]string) (order SettingsOrder, id string) {
	text := annotations[SettingsOrderAnnotation]
	if json.Unmarshal([]byte(text), &order) != nil {
		return SettingsOrder{}, ""
	}
	return order, shortDigest(text)
}

// Standing is how far a node is with its Setup.
type Standing string

// The standings.
const (
	// SetupWaiting nodes have yet to get their turn.
	SetupWaiting Standing = "waiting"
	SetupTrying  Standing = "trying"
	SetupCurrent Standing = "current"
	// SetupRefused nodes have gone back to the settings that they had.
	SetupRefused Standing = "rolled-back"
)

// StandingIn reads a Node's annotations.
func StandingIn(annotations map[string]string, wanted Setup) Standing {
	order, id := OrderIn(annotations)
	switch report := ReportIn(annotations); {
	case id == "" || !reflect.DeepEqual(order.Setup, wanted):
		return SetupWaiting
	case report.Order != id:
		return SetupTrying
	case report.Refused:
		return SetupRefused
	}
	return SetupCurrent
}
