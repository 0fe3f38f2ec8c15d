package csrapprover

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/controller/internal/admission"
	"imgbuild/controller/internal/tokens"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

type machine = clusterstate.Machine

var policy = admission.Policy{
	Spec: clusterspec.Spec{
		Cluster: nodeconfig.Cluster{Endpoint: "192.0.2.10:6443", PodSubnet: "10.244.0.0/16", ServiceSubnet: "10.96.0.0/12"},
		SANs:    []string{"api.lab", "192.0.2.11"},
		Inventory: clusterspec.Inventory{
			{Name: "cp", Role: nodeconfig.ControlPlane},
			{Name: "db", Role: nodeconfig.Worker, Serial: "S-DB", Address: netip.MustParsePrefix("192.0.2.30/24")},
			{Name: "store", Role: nodeconfig.Worker, Labels: map[string]string{"node-role.kubernetes.io/storage": ""}},
		},
	},
	Revocations: clusterstate.Revocations{Entries: []clusterstate.Revocation{
		{Subject: clusterstate.Subject{Node: "stolen"}},
		{Subject: clusterstate.Subject{Node: "replaced"}, DeviceIDs: []string{"former"}, Lifted: true},
	}},
}

func asNode(name string) requester {
	return requester{user: nodePrefix + name, groups: []string{nodesGroup}, fingerprint: "mine"}
}

func holding(name string, record *machine) admission.Holder {
	if record != nil {
		record.Name = name
	}
	return admission.Holder{Record: record}
}

func TestDecideClient(t *testing.T) {
	enrolled := requester{user: "system:bootstrap:abcdef", groups: []string{tokens.EnrolledGroup}}
	joiner, anyName := requester{user: "system:bootstrap:joiner"}, &admission.Token{ID: "joiner"}
	hardware := clusterspec.Hardware{Serial: "S1"}
	for _, test := range []struct {
		asker  requester
		token  *admission.Token
		name   string
		record *machine
		want   string
	}{
		{enrolled, nil, "box", &machine{Bootstrap: clusterstate.Bootstrap{TokenID: "abcdef"}}, "approved enrolled"},
		{enrolled, nil, "box", &machine{Bootstrap: clusterstate.Bootstrap{TokenID: "abcdef", KeyDigest: "key"}}, "approved enrolled"},
		{enrolled, nil, "box", &machine{Bootstrap: clusterstate.Bootstrap{TokenID: "abcdef", KeyDigest: "first"}}, "denied second-key"},
		{enrolled, nil, "box", &machine{Bootstrap: clusterstate.Bootstrap{TokenID: "others"}}, "denied other-name"},
		{enrolled, nil, "box", nil, "denied other-name"},
		{enrolled, nil, "replaced", &machine{DeviceID: "former", Bootstrap: clusterstate.Bootstrap{TokenID: "abcdef"}}, "denied revoked"},

		{joiner, anyName, "box", nil, "approved token"},
		{joiner, nil, "box", nil, "denied not-a-joiner"},
		{joiner, anyName, "cp", nil, "denied control-plane-name"},
		{joiner, anyName, "stolen", nil, "denied revoked"},
		{joiner, anyName, "api.lab", nil, "denied reserved-name"},
		{joiner, anyName, "store", nil, "denied restricted-labels"},
		{joiner, &admission.Token{ID: "n", Name: "store"}, "store", nil, "approved named-token"},
		{joiner, &admission.Token{ID: "n", Name: "store"}, "box", nil, "denied other-name"},
		{joiner, anyName, "box", &machine{}, "denied name-taken"},
		{joiner, anyName, "box", &machine{Bootstrap: clusterstate.Bootstrap{KeyDigest: "key"}}, "approved retry"},
		{joiner, anyName, "box", &machine{Readmit: clusterstate.SameHardware}, "approved token"},
		{joiner, anyName, "box", &machine{Readmit: clusterstate.SameHardware, Hardware: hardware}, "denied name-taken"},
		{joiner, anyName, "replaced", &machine{DeviceID: "former", Readmit: clusterstate.AnyHardware, Hardware: hardware}, "approved token"},
		{joiner, &admission.Token{ID: "n", Name: "box"}, "box", &machine{Readmit: clusterstate.SameHardware, Hardware: hardware}, "approved named-token"},

		{asNode("box"), nil, "box", &machine{}, "approved renewal"},
		{asNode("box"), nil, "box", nil, "approved renewal"},
		{asNode("cp"), nil, "cp", nil, "approved renewal"},
		{asNode("box"), nil, "cp", nil, "denied other-name"},
		{requester{user: nodePrefix + "box"}, nil, "box", &machine{}, "denied not-a-joiner"},
		{asNode("stolen"), nil, "stolen", &machine{}, "denied revoked"},
		{asNode("replaced"), nil, "replaced", nil, "denied revoked"},
		{asNode("box"), nil, "box", &machine{Readmit: clusterstate.AnyHardware}, "denied former-holder"},
		{asNode("box"), nil, "box", &machine{Inherited: true}, "denied former-holder"},
		{asNode("box"), nil, "box", &machine{Inherited: true, Certificates: []clusterstate.Certificate{{SHA256: "mine"}}}, "approved renewal"},
	} {
		v := decideClient(policy, request{requester: test.asker, name: test.name, keyDigest: "key"}, holding(test.name, test.record), test.token)
		if got := fmt.Sprint(v.outcome, " ", v.reason); got != test.want {
			t.Errorf("%s asks for %s, held by %+v: got %s (%s), want %s", test.asker.user, test.name, test.record, got, v.sentence, test.want)
		}
		if v.record != nil && test.name == "cp" {
			t.Error("a control plane got a worker's record")
		}
	}
}

func nodeWith(name string, addresses ...netip.Addr) *corev1.Node {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, address := range addresses {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Address: address.String()})
	}
	return node
}

func TestDecideServing(t *testing.T) {
	const contested = "192.0.2.50"
	address := netip.MustParseAddr(contested)
	certified, answered := machine{Addresses: []netip.Addr{address}}, machine{From: address}
	rival := func(name string, record machine, taints ...corev1.Taint) []neighbour {
		node := nodeWith(name, address)
		node.Spec.Taints = taints
		return []neighbour{{node, holding(name, &record)}}
	}
	down := corev1.Taint{Key: corev1.TaintNodeUnreachable}
	for what, test := range map[string]struct {
		name, address string
		record        machine
		listing       []neighbour
		want          outcome
	}{
		"its own":                   {"box", contested, machine{}, rival("box", machine{}), approved},
		"another lists it":          {"box", contested, machine{}, rival("other", machine{}), denied},
		"a liar and a renewal":      {"box", contested, certified, rival("other", certified), approved},
		"a liar and a newcomer":     {"box", contested, answered, rival("other", machine{}), approved},
		"an address it once had":    {"box", contested, answered, rival("other", certified), denied},
		"DHCP gives it anew":        {"box", contested, machine{}, rival("other", certified, down), approved},
		"a dead control plane's":    {"box", contested, certified, rival("cp", machine{}, down), denied},
		"a control plane's own":     {"cp", contested, machine{}, rival("other", certified), approved},
		"its row's":                 {"db", "192.0.2.30", machine{}, rival("other", certified), approved},
		"its renamed row's":         {"box", "192.0.2.30", machine{Role: nodeconfig.Worker, Hardware: clusterspec.Hardware{Serial: "S-DB"}}, nil, approved},
		"another's row":             {"box", "192.0.2.30", machine{}, nil, denied},
		"the endpoint":              {"box", "192.0.2.10", machine{}, nil, denied},
		"a lone control plane":      {"cp", "192.0.2.10", machine{}, nil, approved},
		"an extra SAN":              {"box", "192.0.2.11", machine{}, nil, denied},
		"a pod's":                   {"box", "10.244.1.1", machine{}, nil, denied},
		"a Service's":               {"cp", "10.96.0.1", machine{}, nil, denied},
		"loopback":                  {"box", "::1", machine{}, nil, denied},
		"a name of the API server":  {"api.lab", contested, machine{}, nil, denied},
		"a revoked node's":          {"stolen", contested, certified, nil, denied},
		"the former holder of name": {"box", contested, machine{Inherited: true}, nil, denied},
	} {
		r := request{requester: asNode(test.name), name: test.name, dnsNames: []string{test.name}, addresses: []netip.Addr{netip.MustParseAddr(test.address)}}
		holder, listing := holding(test.name, &test.record), func(netip.Addr) []neighbour { return test.listing }
		v := decideServing(policy, r, holder, nodeWith(test.name, r.addresses...), listing)
		if v.outcome != test.want || v.outcome == approved && !slices.Equal(v.record.Addresses, r.addresses) {
			t.Errorf("%s: got %+v, want %s", what, v, test.want)
		}
		early := map[outcome]outcome{approved: pending, denied: denied}[test.want]
		if v := decideServing(policy, r, holder, nil, listing); v.outcome != early || v.record != nil {
			t.Errorf("%s, before there is a Node: got %+v, want %s", what, v, early)
		}
	}
}

// A restarted controller sees the last hour's CSRs again, in any order.
func TestOnlyTheHoldersCertificatesAreKept(t *testing.T) {
	type issue struct {
		asker       requester
		certificate *x509.Certificate
	}
	var seen []issue
	newIssue := func(key string, parent *x509.Certificate) issue {
		i := issue{certificate: &x509.Certificate{
			Raw: fmt.Append(nil, len(seen)), RawSubjectPublicKeyInfo: []byte(key), Subject: pkix.Name{CommonName: nodePrefix + "box"},
			NotBefore: time.Unix(int64(len(seen)), 0),
		}}
		if parent != nil {
			i.asker.fingerprint = digest(parent.Raw)
		}
		seen = append(seen, i)
		return i
	}
	random := rand.New(rand.NewPCG(5, 6))
	record := machine{Name: "box", Inherited: true, Bootstrap: clusterstate.Bootstrap{KeyDigest: digest([]byte("first"))}}
	own, former := newIssue("first", nil), newIssue("former", nil)
	for range 50 {
		record = withCertificate(record, own.asker, own.certificate)
		for range 10 {
			again := seen[random.IntN(len(seen))]
			record = withCertificate(record, again.asker, again.certificate)
		}
		if !hasCertificate(record, digest(own.certificate.Raw)) || hasCertificate(record, digest(former.certificate.Raw)) ||
			len(record.Certificates) > keptCertificates {
			t.Fatalf("after %d certificates the record has %v", len(seen), record.Certificates)
		}
		own, former = newIssue("next", own.certificate), newIssue("next", former.certificate)
	}
}
