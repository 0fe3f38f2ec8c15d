//go:build integration

package enrolment

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

const (
	storageRole = "node-role.kubernetes.io/storage"
	rows        = `db,worker,SN-DB,,dedicated=db:NoSchedule,192.168.77.30/24
store-1,worker,SN-STORE-1,` + storageRole + `=yes,,
store-2,worker,SN-STORE-2,` + storageRole + `=yes,,
`
)

func TestEnrolment(t *testing.T) {
	s := newSite(t, rows)
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"a row gives name, taints and address": s.testRow,
			"a stranger waits for approval":        s.testApproval,
			"restricted labels need an operator":   s.testRestrictedLabels,
			"a re-imaged machine is readmitted":    s.testReadmit,
			"a live machine returns":               s.testLiveReturn,
			"rivals for a name":                    s.testRivals,
			"a node from before the controller":    s.testOlderNode,
			"a token is for one name and one key":  s.testTokenBinding,
			"a replayed request":                   s.testReplay,
			"a worker asks to be a control plane":  s.testControlPlaneRole,
			"an operator's token on the API":       s.testDirectToken,
			"serving certificates":                 s.testServing,
			"auto-approval does not come back":     s.testAutoApproval,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	// A revocation closes everybody's connections, so these do not run beside the others.
	t.Run("a revoked node", s.testRevokedNode)
	t.Run("a revoked node is replaced by another", s.testReplacement)
	t.Run("limits", s.testLimits)
	t.Run("audit and metrics", s.testAudit)
	t.Run("a revoked fleet key", s.testRevokedFleetKey)
	t.Run("revocations outlast the API's copy", s.testLedgerOutlastsAPI)
	t.Run("a rotated admin", s.testRotatedAdmin)
}

func (s *site) testRow(t *testing.T) {
	s.newDevice("db").expect(t, enrol.Waiting, "gives the name db to other hardware")
	d := s.newDevice("whatever").withSerial("sn-db")
	answer := d.expect(t, enrol.Admitted)
	if answer.Name != "db" || answer.Address.String() != "192.168.77.30/24" || len(answer.Taints) != 1 || answer.Taints[0].Key != "dedicated" {
		t.Errorf("it is %s with %v and %v", answer.Name, answer.Address, answer.Taints)
	}
	// A known device key needs nothing else, and keeps its name.
	d = d.withToken("")
	d.facts.Name = "another"
	if again := d.expect(t, enrol.Admitted); again.Name != "db" || again.Kubeconfig != answer.Kubeconfig {
		t.Errorf("a retry got the name %s, or another token", again.Name)
	}
	s.join(t, d, "192.168.77.30").wantCertificate(t, servingRequest("db", "192.168.77.30"))
}

func (s *site) testApproval(t *testing.T) {
	d := s.newDevice("stranger").withToken("")
	d.expect(t, enrol.Waiting, "imgbuild nodes approve "+d.id())
	if listed := s.run(t, "nodes", "list", "--waiting"); !strings.Contains(listed, "stranger") {
		t.Errorf("it is not listed:\n%s", listed)
	}
	s.run(t, "nodes", "approve", d.id(), "--name", "friend")
	if node := s.join(t, d); node.name != "friend" {
		t.Errorf("it has joined as %s", node.name)
	}
	s.waitGone(t, "/api/v1/namespaces/"+clusterstate.Namespace+"/configmaps/"+clusterstate.WaitingName(d.id()))

	// Installed anew, it does not know the name that it was given.
	s.run(t, "nodes", "readmit", "friend")
	s.newDevice("friend").expect(t, enrol.Waiting, "belongs to other hardware")
	d = d.reimaged()
	d.Fleet = s.fleetKey
	if answer := d.expect(t, enrol.Admitted); answer.Name != "friend" {
		t.Errorf("it has come back as %s", answer.Name)
	}
}

func (s *site) testRestrictedLabels(t *testing.T) {
	first := s.newDevice("first").withSerial("SN-STORE-1")
	first.expect(t, enrol.Waiting, "restricted labels")
	first.withToken(s.token(t)).expect(t, enrol.Waiting, "restricted labels")
	s.run(t, "nodes", "approve", first.id())
	s.join(t, first)

	second := s.newDevice("second").withSerial("SN-STORE-2").withToken(s.token(t, "--name", "store-2"))
	s.join(t, second)
	s.newDevice("third").withSerial("SN-STORE-2").withToken(second.facts.Token).expect(t, enrol.Waiting, "store-2 belongs to other hardware")
	for _, name := range []string{"store-1", "store-2"} {
		s.api.WaitNode(t, name, kube.Labelled(map[string]string{storageRole: "yes"}))
	}
}

func (s *site) testReadmit(t *testing.T) {
	d := s.newDevice("box")
	old := s.join(t, d)
	old = old.wantCertificate(t, clientRequest("box", newKey()))

	again, other := d.reimaged(), s.newDevice("box")
	again.expect(t, enrol.Waiting, "imgbuild nodes readmit box")
	s.run(t, "nodes", "readmit", "box")
	other.expect(t, enrol.Waiting, "imgbuild nodes approve "+other.id()+" --name OTHER")
	node := s.join(t, again, "192.168.77.40")
	d.reimaged().expect(t, enrol.Waiting, "the name box is taken")

	node.wantCertificate(t, servingRequest("box", "192.168.77.40"))
	for range 2 {
		node = node.wantCertificate(t, clientRequest("box", newKey()))
	}
	old.await(t, "GET", "/api/v1/nodes/box", "", asReplaced)
	old.wantRefusedRenewal(t)
}

func (s *site) testLiveReturn(t *testing.T) {
	d := s.newDevice("live")
	d.facts.Live = true
	leases := s.join(t, d).Leases(corev1.NamespaceNodeLease)
	rebooted := d.reimaged()
	rebooted.expect(t, enrol.Waiting, "once its old lease has run out")

	// An hour passes, in which the node keeps its lease.
	lease, err := leases.Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "live"},
		Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())}}, metav1.CreateOptions{})
	must(t, err)
	record := s.record(t, "live")
	record.Admitted = record.Admitted.Add(-time.Hour)
	must(t, s.api.Patch("/api/v1/namespaces/"+clusterstate.Namespace+"/configmaps/"+clusterstate.MachineName("live"),
		fmt.Sprintf(`{"data":{%q:%q}}`, clusterstate.RecordKey, clusterstate.Encode(record))))
	rebooted.expect(t, enrol.Waiting, "once its old lease has run out")

	lease.Spec.LeaseDurationSeconds = new(int32(1))
	_, err = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
	must(t, err)
	d.reimaged().withToken("").await(t, enrol.Waiting, "no fleet key and no token")
	s.newDevice("live").expect(t, enrol.Waiting, "belongs to other hardware")
	s.join(t, rebooted)
}

// testRivals has requests decided at the same time, as by several replicas.
func (s *site) testRivals(t *testing.T) {
	const count = 6
	greedy := s.newDevice("")
	answers := make([]enrol.Answer, 2*count)
	var asking sync.WaitGroup
	for i := range answers {
		d := s.newDevice("prize")
		if i >= count {
			d = new(*greedy)
			d.facts.Name = fmt.Sprint("greedy-", i)
		}
		asking.Go(func() {
			var err error
			if answers[i], err = d.ask(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	asking.Wait()
	winners := 0
	for _, answer := range answers[:count] {
		if answer.Outcome == enrol.Admitted {
			winners++
		} else {
			must(t, check(answer, enrol.Waiting, "belongs to other hardware"))
		}
	}
	var names []string
	for _, record := range records[clusterstate.Machine](t, s, clusterstate.KindMachine) {
		if record.DeviceID == greedy.id() {
			names = append(names, record.Name)
		}
	}
	if winners != 1 || len(names) != 1 {
		t.Fatalf("%d devices have won one name, and one device holds %q", winners, names)
	}
	for _, answer := range answers[count:] {
		if answer.Name != names[0] {
			t.Errorf("the device holds %s, and was told %q", names[0], answer.Name)
		}
	}
}

func (s *site) testOlderNode(t *testing.T) {
	node := s.join(t, s.newDevice("older"))
	path := "/api/v1/namespaces/" + clusterstate.Namespace + "/configmaps/" + clusterstate.MachineName("older")
	must(t, s.api.Delete(path))
	need.Eventually(t, timeout, "a refusal of the Node's name", func() error {
		answer, err := s.newDevice("older").ask(t.Context())
		if answer.Outcome == enrol.Admitted {
			t.Fatal("the name of a Node was given away")
		}
		must(t, err)
		return check(answer, enrol.Waiting, "the name older is taken")
	})
	node.wantCertificate(t, clientRequest("older", newKey())).wantCertificate(t, clientRequest("older", newKey()))
	if by := s.record(t, "older").AdmittedBy; by != clusterstate.ByCertificate {
		t.Errorf("its new record says %q", by)
	}
}
