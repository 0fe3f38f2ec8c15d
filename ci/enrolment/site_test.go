//go:build integration

package enrolment

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
	"imgbuild/internal/api/joinfile"
	"imgbuild/internal/kube/kubeclient"
)

const (
	timeout = time.Minute
	// endpoint is outside the range that DHCP leases.
	endpoint           = "192.168.77.10"
	controlPlaneName   = "cp"
	controlPlaneSerial = "SN-CP"
)

// site is a lone control plane.
type site struct {
	lan          *testnet.Net
	dir          string
	controlPlane *nsnode.Node
	api          *kube.Client
	admin        *kubeclient.Client
	// access has the server and its CA, and no credential.
	access   *rest.Config
	pins     []string
	fleetKey ed25519.PrivateKey
}

// newSite returns once the join URL answers. rows are lines of name,role,serial,labels,taints,address.
func newSite(t testing.TB, rows string) *site {
	s := &site{lan: testnet.New(t), dir: need.Cluster(t, endpoint, "--nodes", "2000")}
	s.lan.StartDHCP(t, testnet.DHCP{})
	inventory := fmt.Sprintf("name,role,serial,labels,taints,address\n%s,controlplane,%s,,,\n%s", controlPlaneName, controlPlaneSerial, rows)
	must(t, os.WriteFile(filepath.Join(s.dir, "inventory.csv"), []byte(inventory), 0o600))
	s.controlPlane = nsnode.Start(t, s.lan, nsnode.Build(t, "controlplane", "--cluster", s.dir, "--name", controlPlaneName),
		nsnode.Options{Serial: controlPlaneSerial})
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := s.controlPlane.Shell("journalctl --output=cat --unit=imgbuild-controller | grep -v -e no-credential -e 'changed a Node' | tail -n 60")
			t.Log(log)
		}
	})

	s.api = kube.Open(t, s.lan, s.dir)
	config, err := clientcmd.BuildConfigFromFlags("", s.api.Kubeconfig)
	must(t, err)
	s.access = rest.AnonymousClientConfig(config)
	s.admin, _, err = s.connect(config)
	must(t, err)
	cas, err := cert.ParseCertsPEM(config.CAData)
	must(t, err)
	s.pins = []string{joinfile.Pin(cas[0])}
	s.readFleetKey(t)

	s.api.WaitFounded(t)
	s.waitServing(t)
	return s
}

func (s *site) readFleetKey(t testing.TB) {
	text, err := os.ReadFile(filepath.Join(s.dir, "secrets/fleet.key"))
	must(t, err)
	s.fleetKey, err = enrol.ParseKey(text)
	must(t, err)
}

func (s *site) waitServing(t testing.TB) {
	t.Helper()
	need.Eventually(t, 3*timeout, "the join URL", func() error {
		_, err := s.newDevice("").ask(t.Context()) // With no name it is refused, and so is not listed.
		return err
	})
}

// connect returns a client with a connection of its own, and what closes that.
func (s *site) connect(config *rest.Config) (*kubeclient.Client, func(), error) {
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	tlsConfig, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, nil, err
	}
	transport := &http.Transport{DialContext: s.lan.DialContext, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true}
	wrapped, err := rest.HTTPWrappersForConfig(config, transport)
	if err != nil {
		return nil, nil, err
	}
	client, err := kubeclient.New(config, &http.Client{Transport: wrapped})
	return client, transport.CloseIdleConnections, err
}

// run is the operator's imgbuild.
func (s *site) run(t testing.TB, args ...string) string {
	t.Helper()
	return need.Output(t, s.lan.Command(t.Context(), need.Imgbuild(t), append(args, "--cluster", s.dir)...))
}

// token returns the text of a new one of the operator's.
func (s *site) token(t testing.TB, flags ...string) string {
	t.Helper()
	return tokenOf(t, s.run(t, slices.Concat([]string{"cluster", "token"}, flags)...))
}

func tokenOf(t testing.TB, kubeconfig string) string {
	t.Helper()
	credential, err := joinfile.Parse([]byte(kubeconfig), nil)
	must(t, err)
	return credential.Token
}

func (s *site) record(t testing.TB, name string) clusterstate.Machine {
	t.Helper()
	configMap, err := s.admin.ConfigMaps(clusterstate.Namespace).Get(t.Context(), clusterstate.MachineName(name), metav1.GetOptions{})
	must(t, err)
	record, err := clusterstate.Decode[clusterstate.Machine](configMap.Data[clusterstate.RecordKey])
	must(t, err)
	return record
}

func records[R clusterstate.Record](t testing.TB, s *site, kind string) (found []R) {
	t.Helper()
	list, err := s.admin.ConfigMaps(clusterstate.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: clusterstate.KindLabel + "=" + kind})
	must(t, err)
	for _, configMap := range list.Items {
		record, err := clusterstate.Decode[R](configMap.Data[clusterstate.RecordKey])
		must(t, err)
		found = append(found, record)
	}
	return found
}

func (s *site) waitGone(t testing.TB, path string) {
	t.Helper()
	need.Eventually(t, timeout, "the deletion of "+path, func() error {
		if err := s.api.Get(path, &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
			return fmt.Errorf("it is still there (%w)", err)
		}
		return nil
	})
}

// metric returns the value of one series, which is written as Prometheus prints it.
func (s *site) metric(t testing.TB, series string) float64 {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DialContext: s.lan.DialContext, DisableKeepAlives: true}, Timeout: timeout}
	response, err := client.Get("http://" + net.JoinHostPort(endpoint, "10445") + "/metrics")
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(rest), 64)
			must(t, err)
			return value
		}
	}
	t.Fatalf("the metrics have no %s", series)
	return 0
}

// pause waits a moment, and reports whether there is time for another try.
func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(200 * time.Millisecond):
		return true
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
