package admin

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/enrol"
)

// Action is the kind of a Change.
type Action string

// The actions.
const (
	Add    Action = "add"
	Modify Action = "change"
	Remove Action = "remove"
)

// Change is one difference between the directory and the cluster, in words.
type Change struct {
	Action Action `json:"action"`
	What   string `json:"what"`
	Detail string `json:"detail,omitempty"`

	// item identifies the setting, row or object that changes.
	item string
}

// String returns the change as one line of a plan.
func (c Change) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%-6s %s: %s", c.Action, c.What, c.Detail), ": ")
}

const fleetKeyItem = "fleet key "

type changes []Change

func (c *changes) add(action Action, what, detail string) {
	c.addItem(what, action, what, detail)
}

// addItem is add for a change whose text does not identify the item.
func (c *changes) addItem(item string, action Action, what, detail string) {
	*c = append(*c, Change{Action: action, What: plain(what), Detail: plain(detail), item: item})
}

// value notes a setting that always has a value.
func (c *changes) value(what, old, next string) {
	if old != next {
		c.add(Modify, what, old+" -> "+next)
	}
}

// keyed notes what differs between two collections. detail says how one entry differs, and
// gets the zero value for an entry that is absent.
func keyed[V comparable](c *changes, what string, old, next map[string]V, detail func(old, next V) string) {
	for _, key := range unionOfKeys(old, next) {
		before, had := old[key]
		after, has := next[key]
		action := Modify
		switch {
		case !had:
			action = Add
		case !has:
			action = Remove
		case before == after:
			continue
		}
		text := ""
		if detail != nil {
			text = detail(before, after)
		}
		c.add(action, what+key, text)
	}
}

func unionOfKeys[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

func setOf[T any](items []T, key func(T) string) map[string]bool {
	set := map[string]bool{}
	for _, item := range items {
		set[key(item)] = true
	}
	return set
}

func itself(text string) string { return text }

// diff says how next differs from old, in all that may change. It quotes no manifest.
func diff(old, next clusterspec.Spec) []Change {
	var c changes
	c.value(endpointItem, old.Cluster.Endpoint, next.Cluster.Endpoint)
	if old.Move.Step != "" && next.Move.Step == "" {
		c.add(Modify, moveItem, "it is under way, and is brought to an end")
	}
	c.value("schedulable control planes", strconv.FormatBool(old.Schedulable), strconv.FormatBool(next.Schedulable))
	c.value("fleet key admits", admits(old), admits(next))
	keyed(&c, "SAN ", setOf(old.SANs, itself), setOf(next.SANs, itself), nil)
	c.value("Pod Security", cmp.Or(old.PodSecurity, "warn"), cmp.Or(next.PodSecurity, "warn"))
	c.value("audit log", strconv.FormatBool(old.AuditLog), strconv.FormatBool(next.AuditLog))
	c.component("API server", old.APIServer, next.APIServer)
	c.component("controller manager", old.ControllerManager, next.ControllerManager)
	c.caBundle(old.CABundle, next.CABundle)
	c.value("network plugin", plugin(old), plugin(next))
	c.value("kube-proxy", strconv.FormatBool(!old.Network.NoKubeProxy), strconv.FormatBool(!next.Network.NoKubeProxy))
	c.value("pod MTU", mtu(old), mtu(next))
	c.addOns(old, next)
	keyed(&c, fleetKeyItem, fleetKeys(old), fleetKeys(next), nil)
	c.releaseKeys(old.ReleaseKeys, next.ReleaseKeys)
	c.rows(old.Inventory, next.Inventory)
	c.setups(old, next)
	keyed(&c, "kubelet config of pool ", old.Pools, next.Pools, nil)
	c.hosts(old.Hosts, next.Hosts)
	c.backups(old.Backups, next.Backups)
	c.manifests(old.Manifests, next.Manifests)
	return c
}

func (c *changes) component(name string, old, next clusterspec.Component) {
	keyed(c, name+" argument --", old.Args, next.Args, fromTo)
	mounts := func(component clusterspec.Component) map[string]string {
		sources := map[string]string{}
		for _, mount := range component.Mounts {
			sources[mount.MountPath] = mount.HostPath + " (read-only)"
			if mount.Writable {
				sources[mount.MountPath] = mount.HostPath + " (writable)"
			}
		}
		return sources
	}
	keyed(c, name+" mount ", mounts(old), mounts(next), fromTo)
}

func fromTo(old, next string) string {
	if old == "" || next == "" {
		return cmp.Or(next, old)
	}
	return old + " -> " + next
}

func (c *changes) caBundle(old, next string) {
	keyed(c, "CA bundle certificate ", certificates(old), certificates(next), nil)
}

// certificates names each certificate in a bundle. The fingerprint tells a renewed one from the old.
func certificates(bundle string) map[string]bool {
	names := map[string]bool{}
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		sum := sha256.Sum256(block.Bytes)
		names[strings.TrimSpace(fmt.Sprintf("%s (SHA-256 %x)", subjectOf(block.Bytes), sum[:shortID/2]))] = true
	}
	return names
}

func subjectOf(der []byte) string {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return ""
	}
	return certificate.Subject.String()
}

func fleetKeys(spec clusterspec.Spec) map[string]bool {
	return setOf(spec.FleetKeys, func(key ed25519.PublicKey) string { return Short(enrol.KeyID(key)) })
}

func admits(spec clusterspec.Spec) string {
	if spec.InventoryOnly {
		return "listed machines"
	}
	return "any machine"
}

func plugin(spec clusterspec.Spec) string {
	if spec.Network.NoPlugin {
		return "none"
	}
	return "bridge"
}

func mtu(spec clusterspec.Spec) string {
	if spec.Network.MTU == 0 {
		return "the uplink's"
	}
	return strconv.Itoa(spec.Network.MTU)
}
