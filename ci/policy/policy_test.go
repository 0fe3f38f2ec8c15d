//go:build integration

package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"imgbuild/ci/internal/need"
)

// blocked lists each connection between the pods that fails, as in "a>b:80".
func blocked(pods []pod) string {
	var mutex sync.Mutex
	var group sync.WaitGroup
	var failed []string
	for _, from := range pods {
		for _, to := range pods {
			for _, port := range ports {
				group.Go(func() {
					if !reaches(from.network, to.address, port, 300*time.Millisecond) {
						mutex.Lock()
						defer mutex.Unlock()
						failed = append(failed, fmt.Sprintf("%s>%s:%d", from.object.Name, to.object.Name, port))
					}
				})
			}
		}
	}
	group.Wait()
	slices.Sort(failed)
	return regexp.MustCompile(`(\S+):80 \S+:81 \S+:90`).ReplaceAllStringFunc(strings.Join(failed, " "), func(three string) string {
		if pair, _, _ := strings.Cut(three, ":"); strings.Count(three, pair) == len(ports) {
			return pair
		}
		return three
	})
}

func wantBlocked(t *testing.T, pods []pod, want string) {
	t.Helper()
	need.Eventually(t, timeout, "these to be blocked: "+want, func() error {
		if got := blocked(pods); got != want {
			return errors.New("it is " + got)
		}
		return nil
	})
}

func TestRules(t *testing.T) {
	for family, ipv6 := range map[string]bool{"IPv4": false, "IPv6": true} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, ipv6)
			pods := []pod{n.addPod("x", "a"), n.addPod("x", "b"), n.addPod("y", "c")}
			n.start()
			wantBlocked(t, pods, "")
			const onA, in, out = "{podSelector: {matchLabels: {app: a}}, ", "policyTypes: [Ingress], ingress: ", "policyTypes: [Egress], egress: "
			all, onlyB := netip.PrefixFrom(n.address(0), 8).Masked(), netip.PrefixFrom(pods[1].address, pods[1].address.BitLen())
			for _, c := range []struct{ spec, want string }{
				{"{" + in + "[]}", "a>b b>a c>a c>b"},
				{onA + in + "[{from: [{podSelector: {}}]}]}", "c>a"},
				{onA + in + "[{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: 'y'}}}]}]}", "b>a"},
				{onA + in + "[{from: [{namespaceSelector: {}, podSelector: {matchExpressions: [{key: app, operator: NotIn, values: [c]}]}}]}]}", "c>a"},
				{onA + in + "[{ports: [{port: 80, endPort: 81}]}]}", "b>a:90 c>a:90"},
				{onA + in + "[{ports: [{port: http}, {port: 90}, {port: 81, protocol: UDP}]}]}", "b>a:81 c>a:81"},
				{onA + in + fmt.Sprintf("[{from: [{ipBlock: {cidr: '%s', except: ['%s']}}]}]}", all, onlyB), "b>a"},
				{onA + out + "[{to: [{podSelector: {}}]}, {ports: [{port: http}]}]}", "a>c:81 a>c:90"},
				{onA + "policyTypes: [Ingress, Egress], ingress: [{}]}", "a>b a>c"},
			} {
				n.policies.put(n.newPolicy("x", "p", c.spec))
				wantBlocked(t, pods, c.want)
			}
			listen(t, n.lan.Namespace)
			if reaches(pods[0].network, n.address(1), 80, time.Second) || !reaches(pods[1].network, n.address(1), 80, timeout) {
				t.Error("the way to the node does not follow the policy")
			}
			closed := n.newPolicy("x", "p", "{"+in+"[]}")
			n.policies.put(closed)
			wantBlocked(t, pods, "a>b b>a c>a c>b")
			if !reaches(n.lan.Namespace, pods[0].address, 80, timeout) {
				t.Error("the node cannot probe its pod")
			}
			n.policies.change(watch.Deleted, closed)()
			wantBlocked(t, pods, "")
			if tables := n.run(n.lan.Namespace, "nft list tables"); tables != "" {
				t.Errorf("without policies there is %s", tables)
			}
		})
	}
}

func TestANewPodIsNeverOpen(t *testing.T) {
	t.Parallel()
	n := newNode(t, false)
	client := n.addPod("y", "client")
	n.start()
	must(t, n.dir.Await(t.Context(), client.attachment()))
	// The API has the policy, and the watch lags.
	announce := n.policies.change(watch.Added, n.newPolicy("x", "closed", "{policyTypes: [Ingress]}"))
	server := n.addPod("x", "server")
	defer time.AfterFunc(time.Second, announce).Stop()
	must(t, n.dir.Await(t.Context(), server.attachment()))
	if reaches(client.network, server.address, 80, time.Second) {
		t.Error("the pod may start, and is open")
	}
}

func TestRulesOutlastTheAPIAndTheProgram(t *testing.T) {
	t.Parallel()
	n := newNode(t, false)
	pods := []pod{n.addPod("x", "a"), n.addPod("y", "b")}
	n.policies.put(n.newPolicy("x", "closed", "{policyTypes: [Ingress]}"))
	stop := n.start()
	wantBlocked(t, pods, "b>a")
	n.run(n.lan.Namespace, "nft flush ruleset")
	wantBlocked(t, pods, "b>a")

	linkLocal := strings.Fields(n.run(pods[0].network, "ip -6 -brief address show dev net"))[2]
	if to := netip.MustParsePrefix(linkLocal).Addr().WithZone("net"); reaches(pods[1].network, to, 80, 2*time.Second) {
		t.Errorf("the pod is open at %s", to)
	}

	stop()
	n.policies.down = true
	n.start()
	time.Sleep(time.Second)
	if got := blocked(pods); !strings.Contains(got, "b>a") {
		t.Errorf("while the API is down, these are blocked: %s", got)
	}
}
