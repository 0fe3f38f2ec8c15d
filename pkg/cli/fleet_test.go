package cli_test

import (
	"bytes"
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/memberapi"
)

const joinedWorker = `{"version":1,"name":"w1","role":"worker","deviceID":"1111aaaa","hardware":{"serial":"S1"},"admittedBy":"fleet-key",` +
	`"fleetKeyID":"ffff","admitted":"2026-01-01T00:00:00Z","ofALaterRelease":7}`

func failWrites(suffix string) func(*http.Request) int {
	return func(r *http.Request) int {
		if r.Method != http.MethodGet && strings.HasSuffix(r.URL.Path, suffix) {
			return http.StatusServiceUnavailable
		}
		return 0
	}
}

func (s *stage) wantRevoked(subject clusterstate.Subject, want bool) {
	s.t.Helper()
	own, err := s.directory().Revocations()
	s.must(err)
	theirs, err := clusterstate.Decode[clusterstate.Revocations](s.record(clusterstate.RevocationsName))
	s.must(err)
	if own.Holds(subject) != want || theirs.Holds(subject) != want {
		s.t.Errorf("that %+v is revoked should be %v: the directory has %+v and the cluster %+v", subject, want, own, theirs)
	}
}

func TestFleetCommandsRefuseWrongUsage(t *testing.T) {
	s := newStage(t)
	for command, phrase := range map[string]string{
		"cluster apply --timeout 0":           "leaves no time",
		"cluster rotate-admin --kubeconfig k": "unknown flag",
		"cluster restore file":                "Give --yes",
		"cluster found cp-1":                  "second, empty one",
		"cluster snapshot":                    "give -o FILE",
		"cluster token --name=":               "not a valid node name",
		"nodes approve a b --name c":          "--name is for one machine",
		"nodes revoke ../../secrets/ca":       "not a valid node name",
		"nodes approve":                       "at least 1",
	} {
		s.says(2, phrase, command)
	}
	t.Setenv("IMGBUILD_CLUSTER", "")
	s.says(2, "no cluster is named", "cluster rotate-key")
	s.says(2, "no cluster is named", "nodes list")
}

func TestApplyPushesAllOrNothing(t *testing.T) {
	s := newStage(t)
	s.says(0, "Nothing to change", "cluster apply --no-wait")
	s.write("inventory.csv", "name,serial\nbox-51,S51\n")
	s.says(0, "add    row box-51", "cluster apply --dry-run")

	running := s.spec()
	running.Cluster.PodSubnet = "10.1.0.0/16"
	before := s.spec()
	s.setSpec(running)
	s.says(1, "pod_subnet: it cannot change from 10.1.0.0/16", "cluster apply")
	s.says(1, `"field": "pod_subnet"`, "cluster apply --dry-run --json")

	s.setSpec(before)
	settings, err := os.ReadFile(filepath.Join(s.dir, "cluster.toml"))
	s.must(err)
	elsewhere := s.listen(s.network+"9", "0")
	s.serve(elsewhere, tls.Certificate{}, nil) // It is no API server.
	s.write("cluster.toml", strings.Replace(string(settings), before.Cluster.Endpoint, elsewhere.Addr().String(), 1))
	s.says(1, "endpoint: its port cannot change", "cluster apply")
	s.write("cluster.toml", string(settings))

	s.fault = func(r *http.Request) int {
		if r.Method == http.MethodPut {
			s.setSpec(before)
		}
		return 0
	}
	s.says(1, "somebody else changed", "cluster apply")
	if s.spec().Digest() != before.Digest() {
		t.Fatal("something was pushed")
	}

	s.fault = nil
	s.says(1, "waited 2s for ", "cluster apply --timeout 2s")
	if pushed := s.spec(); len(pushed.Inventory) != 1 || s.secret.Annotations[clusterstate.SpecDigestAnnotation] != pushed.Digest() {
		t.Errorf("the cluster has %+v with %v", pushed.Inventory, s.secret.Annotations)
	}
	s.setRecord(clusterstate.AppliedName, "", clusterstate.Encode(clusterstate.Applied{Version: 1, SpecDigest: s.spec().Digest()}))
	s.members["cp-1"].status.SpecProblem = "the API server did not start"
	s.says(1, "cp-1: the API server did not start", "cluster apply")
}

func TestApplyLosesNoKeyAndNoRevocation(t *testing.T) {
	s := newStage(t)
	running := s.spec()
	running.FleetKeys = append(running.FleetKeys, bytes.Repeat([]byte{1}, 32))
	s.setSpec(running)
	here, there := clusterstate.Subject{Node: "here"}, clusterstate.Subject{Node: "there"}
	s.must(s.directory().SaveRevocations(clusterstate.Revocations{}.With(clusterstate.Revocation{Subject: here})))
	s.setRecord(clusterstate.RevocationsName, "", clusterstate.Encode(clusterstate.Revocations{}.With(clusterstate.Revocation{Subject: there})))
	s.write("inventory.csv", "name\nbox\n")

	s.says(0, "to the directory's revocations: there is revoked", "cluster apply --no-wait")
	s.wantRevoked(here, true)
	s.wantRevoked(there, true)
	if keys := s.spec().FleetKeys; len(keys) != 2 {
		t.Errorf("the cluster has %d fleet keys", len(keys))
	}
	s.says(0, "Nothing to change", "cluster apply --no-wait")
}

func TestRotationThatFailsHalfWayCanBeFinished(t *testing.T) {
	s := newStage(t)
	first := enrol.KeyID(s.spec().FleetKeys[0])
	s.fault = failWrites(clusterstate.SpecSecret)
	s.says(1, "run 'imgbuild cluster apply', then 'imgbuild cluster revoke-key "+first[:12], "cluster rotate-key --revoke-old")
	s.fault = nil
	s.says(0, "add    fleet key", "cluster apply --no-wait")
	s.says(1, "no fleet key has the ID", "cluster revoke-key zzzz")
	s.says(1, "too little of an ID", "cluster revoke-key", first[:1])
	s.says(0, "Revoked fleet key", "cluster revoke-key", first[:12])
	s.wantRevoked(clusterstate.Subject{FleetKey: first}, true)

	s.write("inventory.csv", "name\nnot-yet\n")
	s.run(0, "cluster", "rotate-key", "--revoke-old")
	spec := s.spec()
	if len(spec.FleetKeys) != 3 || len(spec.Inventory) > 0 {
		t.Fatalf("the cluster has %d keys and the rows %v", len(spec.FleetKeys), spec.Inventory)
	}
	s.wantRevoked(clusterstate.Subject{FleetKey: enrol.KeyID(spec.FleetKeys[1])}, true)
	s.wantRevoked(clusterstate.Subject{FleetKey: enrol.KeyID(spec.FleetKeys[2])}, false)
}

func TestApprovingAWorkerOfAnotherFoundingAsks(t *testing.T) {
	s := newStage(t)
	const id = "7c41d09e55b2a0139fe87c41d09e55b2"
	waiting := clusterstate.Waiting{Version: 1, DeviceID: id, Name: "old", OtherFounding: true, LastSeen: time.Now()}
	s.setRecord(clusterstate.WaitingName(id), clusterstate.KindWaiting, clusterstate.Encode(waiting))
	s.says(2, "cluster restore", "nodes approve old")
	s.says(0, "Approved", "nodes approve old --yes")
}

func TestRevokeAndReadmit(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
	s.setRecord("machine.cp-1", clusterstate.KindMachine, `{"version":1,"name":"cp-1","role":"controlplane"}`)
	s.says(1, "holds the CA key", "nodes revoke cp-1")
	s.says(1, "remove-member cp-1", "nodes readmit cp-1")
	s.says(1, "did you mean w1?", "nodes revoke w11")
	s.says(2, "without being drained", "nodes revoke w1")
	if ledger := s.record(clusterstate.RevocationsName); ledger != "" {
		t.Fatalf("without --yes the ledger became %s", ledger)
	}
	s.says(0, "rotate-key --revoke-old", "nodes revoke W1 --yes")
	s.wantRevoked(clusterstate.Subject{Node: "w1"}, true)
	s.says(0, "revoked already", "nodes revoke w1")

	// The controller writes the record between the command's read and its write.
	s.fault = func(r *http.Request) int {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "machine.w1") {
			s.setRecord("machine.w1", clusterstate.KindMachine, strings.Replace(joinedWorker, ":7", ":777", 1))
		}
		return 0
	}
	s.says(0, "Readmitted w1", "nodes readmit w1 --new-hardware")
	s.wantRevoked(clusterstate.Subject{Node: "w1"}, false)
	record, ledger := s.record("machine.w1"), s.record(clusterstate.RevocationsName)
	if !strings.Contains(record, `"ofALaterRelease":777`) || !strings.Contains(record, "any-hardware") || !strings.Contains(ledger, "1111aaaa") {
		t.Errorf("the record is %s and the ledger %s", record, ledger)
	}
}

func TestAReplacedKubeletThatNeverEnrolledStaysInTheLedger(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, `{"version":1,"name":"w1","role":"worker","bootstrap":{"keyDigest":"2222bbbb"}}`)
	s.says(0, "Revoked w1", "nodes revoke w1 --yes")
	s.says(0, "Readmitted w1", "nodes readmit w1 --new-hardware")
	if ledger := s.record(clusterstate.RevocationsName); !strings.Contains(ledger, "2222bbbb") {
		t.Errorf("the ledger is %s", ledger)
	}
}

func TestTokenForOneName(t *testing.T) {
	s := newStage(t)
	s.setRecord("machine.w1", clusterstate.KindMachine, joinedWorker)
	s.setRecord("machine.cp-1", clusterstate.KindMachine, `{"version":1,"name":"cp-1","role":"controlplane"}`)
	s.says(1, "a control plane's name", "cluster token --name cp-1")
	s.says(0, "the name w1 is taken", "cluster token --name w1")
	s.says(0, " and expires at 20", "cluster token --name DB-1 -o", filepath.Join(t.TempDir(), "stick"))
	if len(s.tokens) != 2 || s.tokens[1].Annotations[clusterstate.TokenNameAnnotation] != "db-1" {
		t.Errorf("the tokens are %v", s.tokens)
	}
	s.secret = corev1.Secret{}
	s.says(1, "does not run imgbuild-controller", "cluster token --name db-2")
}

func TestMachinesCannotSteerTheTerminal(t *testing.T) {
	s := newStage(t)
	const hostile = "a\x1b[2J\u009b1m\u202e\r\nforged\tz"
	s.setRecord("waiting.abcd", clusterstate.KindWaiting, clusterstate.Encode(clusterstate.Waiting{Version: 1, DeviceID: "abcd", Name: "box", From: hostile,
		Reason: hostile, Hardware: clusterspec.Hardware{Serial: hostile, UUID: hostile, MACs: []string{hostile}}}))
	s.setRecord("machine.damaged", clusterstate.KindMachine, "{")
	s.members["cp-1"].status = memberapi.Status{Name: "cp-1", Message: hostile, Certificates: []memberapi.Certificate{{Name: hostile}}}
	for _, command := range []string{"nodes list", "nodes list --json", "cluster status", "cluster status --json"} {
		output := s.run(0, strings.Fields(command)...)
		steers := strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if steers || strings.Contains(output, "\nforged") || !strings.Contains(output, "forged") || !strings.Contains(output, "machine.damaged") {
			t.Errorf("%s prints %q", command, output)
		}
	}
}

func TestKubeconfigWithoutACertificateGetsTheAPIParts(t *testing.T) {
	s := newStage(t)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	s.run(0, "cluster", "token", "-o", kubeconfig)
	s.says(0, "Control planes and etcd are left out", "cluster status --kubeconfig", kubeconfig)
	s.says(1, "no client certificate", "cluster snapshot -o", kubeconfig+".db", "--kubeconfig", kubeconfig)
	if _, err := os.Stat(kubeconfig + ".db"); err == nil {
		t.Error("the failure left a file")
	}
}
