package cli_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/api/memberapi"
	"imgbuild/pkg/cli"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// stage stands in for a running cluster, to bring about failures that a real one would not
// show on demand. It has loopback addresses of its own, since the member port is fixed.
type stage struct {
	t   *testing.T
	dir string
	// network is the first three bytes of those addresses. The endpoint ends in 1.
	network string

	// mutex is held while a request is served. A test changes the rest only between commands.
	mutex sync.Mutex
	// records are the ConfigMaps of imgbuild's namespace.
	records map[string]*corev1.ConfigMap
	secret  corev1.Secret
	tokens  []corev1.Secret
	// fault is called before each request to the API, and may return a status to fail it with.
	fault   func(*http.Request) int
	members map[string]*stageMember
	// orders are what the control planes were told to do, in order.
	orders []string
}

func newStage(t *testing.T) *stage {
	t.Setenv("IMGBUILD_CLUSTER", "")
	t.Setenv("KUBECONFIG", "")
	var random [2]byte
	_, _ = rand.Read(random[:])
	s := &stage{t: t, dir: filepath.Join(t.TempDir(), "lab"), network: fmt.Sprintf("127.%d.%d.", random[0]|1, random[1]),
		records: map[string]*corev1.ConfigMap{}, members: map[string]*stageMember{}}
	api := s.listen(s.network+"1", "0")
	s.run(0, "cluster", "init", s.dir, "--endpoint", api.Addr().String())
	t.Setenv("IMGBUILD_CLUSTER", s.dir)

	ca, err := tls.LoadX509KeyPair(filepath.Join(s.dir, "secrets/ca.crt"), filepath.Join(s.dir, "secrets/ca.key"))
	s.must(err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.must(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.ParseIP(s.network + "1")}, NotAfter: ca.Leaf.NotAfter}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	s.must(err)
	s.serve(api, tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, s.serveAPI)
	s.addMember("cp-1", "1")

	spec, err := s.directory().Spec()
	s.must(err)
	s.setSpec(spec)
	return s
}

func (s *stage) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *stage) directory() *clusterdir.Cluster {
	directory, err := clusterdir.Open(s.dir)
	s.must(err)
	return directory
}

func (s *stage) write(name, text string) {
	s.must(os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

// run returns both streams together.
func (s *stage) run(wantCode int, args ...string) string {
	s.t.Helper()
	var output bytes.Buffer
	code := cli.Run(s.t.Context(), args, strings.NewReader("yes\n"), &output, &output)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if code != wantCode {
		s.t.Fatalf("%q exits with %d, want %d:\n%s", args, code, wantCode, &output)
	}
	return output.String()
}

func (s *stage) says(wantCode int, phrase, command string, more ...string) {
	s.t.Helper()
	if output := s.run(wantCode, append(strings.Fields(command), more...)...); !strings.Contains(output, phrase) {
		s.t.Errorf("%s does not say %q:\n%s", command, phrase, output)
	}
}

func (s *stage) listen(host, port string) net.Listener {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	s.must(err)
	return listener
}

func (s *stage) serve(listener net.Listener, certificate tls.Certificate, handle http.HandlerFunc) {
	server := &http.Server{
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			handle(w, r)
		}),
	}
	go func() { _ = server.ServeTLS(listener, "", "") }()
	s.t.Cleanup(func() { _ = server.Close() })
}

func (s *stage) spec() clusterspec.Spec {
	spec, _ := clusterspec.Decode(s.secret.Data[clusterstate.SpecKey]) // A test may have damaged it.
	return spec
}

func (s *stage) setSpec(spec clusterspec.Spec) {
	encoded, err := spec.Encode()
	s.must(err)
	s.secret = corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: clusterstate.SpecSecret, ResourceVersion: s.secret.ResourceVersion + "1"},
		Data: map[string][]byte{clusterstate.SpecKey: encoded}}
}

func (s *stage) setRecord(name, kind, text string) {
	s.records[name] = &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(len(text)), Labels: map[string]string{clusterstate.KindLabel: kind}},
		Data:       map[string]string{clusterstate.RecordKey: text},
	}
}

func (s *stage) record(name string) string {
	if stored := s.records[name]; stored != nil {
		return stored.Data[clusterstate.RecordKey]
	}
	return ""
}

func (s *stage) serveAPI(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	reply := func(value any) { _ = json.NewEncoder(w).Encode(value) }
	if s.fault != nil {
		if code := s.fault(r); code != 0 {
			w.WriteHeader(code)
			return
		}
	}
	var secret corev1.Secret
	var record corev1.ConfigMap
	body, _ := io.ReadAll(r.Body)
	_, _ = json.Unmarshal(body, &secret), json.Unmarshal(body, &record)
	switch name := path.Base(r.URL.Path); {
	case name == "nodes":
		reply(corev1.NodeList{})
	case name == "secrets":
		s.tokens = append(s.tokens, secret)
		reply(secret)
	case name == clusterstate.SpecSecret && r.Method == http.MethodGet && s.secret.Name != "":
		reply(s.secret)
	case name == clusterstate.SpecSecret && r.Method == http.MethodPut && secret.ResourceVersion == s.secret.ResourceVersion:
		s.secret = secret
		reply(secret)
	case name == "configmaps" && r.Method == http.MethodGet:
		var all corev1.ConfigMapList
		for _, stored := range s.records {
			all.Items = append(all.Items, *stored)
		}
		reply(all)
	case name == "configmaps", r.Method == http.MethodPut && s.records[name] != nil && record.ResourceVersion == s.records[name].ResourceVersion:
		s.records[record.Name] = &record
		reply(record)
	case r.Method == http.MethodPut:
		w.WriteHeader(http.StatusConflict)
	case r.Method == http.MethodGet && s.records[name] != nil:
		reply(s.records[name])
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

type stageMember struct {
	status   memberapi.Status
	ledger   clusterstate.Revocations
	snapshot []byte
	// refuses is a route that fails.
	refuses string
}

func (s *stage) addMember(name, lastByte string) {
	member := &stageMember{status: memberapi.Status{Name: name, Phase: memberapi.Member, HeldData: true, Serving: true, HasAddOns: true, LimitsAccess: true}}
	s.members[name] = member
	authority, err := clustertls.LoadAuthority(filepath.Join(s.dir, "secrets"))
	s.must(err)
	certificate, err := authority.Issue(name, clustertls.ControlPlanes)
	s.must(err)
	s.serve(s.listen(s.network+lastByte, memberapi.Port), certificate, func(w http.ResponseWriter, r *http.Request) {
		switch route := r.Method + " " + r.URL.Path; route {
		case member.refuses:
			http.Error(w, "it is out of order\x1b[2J", http.StatusInternalServerError)
		case memberapi.RouteStatus:
			member.status.SpecDigest = s.spec().Digest()
			_ = json.NewEncoder(w).Encode(member.status)
		case memberapi.RouteSpec:
			encoded, _ := s.spec().Encode()
			_, _ = w.Write(encoded)
		case memberapi.RouteRevocations:
			fmt.Fprint(w, clusterstate.Encode(member.ledger.Merge(member.ledger)))
		case memberapi.RouteSnapshot:
			_, _ = w.Write(member.snapshot)
		default:
			var restore memberapi.Restore
			body, _ := io.ReadAll(r.Body)
			_ = json.Unmarshal(body, &restore) // Other orders bring no ledger.
			member.ledger = member.ledger.Merge(restore.Revocations)
			s.orders = append(s.orders, path.Base(route)+" "+name)
		}
	})
}
