//go:build integration && e2e

package enrolment

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/enrol"
)

const (
	// atOnce is how many devices are between their first request and their certificate.
	atOnce    = 100
	giveUp    = 8 * time.Minute
	maxMemory = 150e6
)

// BenchmarkEnrolment takes each crowd of devices to a new cluster, whose inventory lists them.
func BenchmarkEnrolment(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			if b.N != 1 {
				b.Fatal("run it with -benchtime 1x")
			}
			enrolCrowd(b, count)
		})
	}
}

func enrolCrowd(b *testing.B, count int) {
	var rows strings.Builder
	for i := range count {
		fmt.Fprintf(&rows, "box-%d,worker,SN-%[1]d,,,\n", i)
	}
	s := newSite(b, rows.String())
	s.api.WaitNode(b, controlPlaneName, kube.Ready)
	// The control plane's own serving certificate shows that the signer is at work.
	need.Eventually(b, timeout, "the signer", func() error {
		return s.admin.REST().Get().AbsPath("/api/v1/nodes", controlPlaneName, "proxy/healthz").Do(b.Context()).Error()
	})
	const cpu = "process_cpu_seconds_total"
	cpuBefore := s.metric(b, cpu)
	deviceIDs := make([]string, count)

	b.ResetTimer()
	ctx, cancel := context.WithTimeout(b.Context(), giveUp)
	defer cancel()
	crowd, ctx := errgroup.WithContext(ctx)
	crowd.SetLimit(atOnce)
	for i := range count {
		crowd.Go(func() error {
			d := s.newDevice("unnamed").withSerial(fmt.Sprint("SN-", i))
			deviceIDs[i] = d.id()
			return s.bringUp(ctx, d, fmt.Sprint("box-", i))
		})
	}
	must(b, crowd.Wait())
	b.StopTimer()

	memory := s.peakMemory(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds(), "s")
	b.ReportMetric(1000*b.Elapsed().Seconds()/float64(count), "ms/device")
	b.ReportMetric(1000*(s.metric(b, cpu)-cpuBefore)/float64(count), "controller-CPU-ms/device")
	b.ReportMetric(memory/1e6, "controller-peak-MB")
	if memory > maxMemory {
		b.Errorf("the controller took %.0f MB", memory/1e6)
	}
	s.checkOneEach(b, deviceIDs)
}

// bringUp enrols a device and gets its kubelet's certificate, each over a new connection.
func (s *site) bringUp(ctx context.Context, d *device, name string) error {
	answer, err := d.ask(ctx)
	if err != nil || answer.Outcome != enrol.Admitted || answer.Name != name {
		return fmt.Errorf("%s is %s as %q (%s): %w", name, answer.Outcome, answer.Name, answer.Reason, err)
	}
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(answer.Kubeconfig))
	if err != nil {
		return err
	}
	client, disconnect, err := s.connect(config)
	if err != nil {
		return err
	}
	defer disconnect()
	r := clientRequest(name, newKey())
	c, err := submit(ctx, client, r)
	if err == nil {
		c, err = outcome(ctx, client, c)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	certificates, err := cert.ParseCertsPEM(c.Status.Certificate)
	if err != nil || certificates[0].Subject.CommonName != "system:node:"+name || !r.key.PublicKey.Equal(certificates[0].PublicKey) {
		return fmt.Errorf("%s has no certificate of its own (%s): %w", name, denial(c), err)
	}
	roots, err := cert.NewPoolFromBytes(s.access.CAData)
	if err == nil {
		_, err = certificates[0].Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	}
	return err
}

// checkOneEach fails unless each device has exactly one record, one token and one certificate.
func (s *site) checkOneEach(b *testing.B, deviceIDs []string) {
	held, tokens, certificates := map[string][]string{}, map[string]int{}, map[string]int{}
	for _, record := range records[clusterstate.Machine](b, s, clusterstate.KindMachine) {
		held[record.DeviceID] = append(held[record.DeviceID], record.Name)
	}
	secrets, err := s.admin.Secrets(metav1.NamespaceSystem).List(b.Context(), metav1.ListOptions{})
	must(b, err)
	for _, secret := range secrets.Items {
		tokens[secret.Annotations["imgbuild/device"]]++
	}
	csrs, err := s.admin.CSRs().List(b.Context(), metav1.ListOptions{})
	must(b, err)
	for _, c := range csrs.Items {
		if issued, err := cert.ParseCertsPEM(c.Status.Certificate); err == nil {
			certificates[issued[0].Subject.CommonName]++
		}
	}
	for i, id := range deviceIDs {
		name := fmt.Sprint("box-", i)
		if len(held[id]) != 1 || held[id][0] != name || tokens[id] != 1 || certificates["system:node:"+name] != 1 {
			b.Errorf("%s has the records %q, %d tokens and %d certificates", name, held[id], tokens[id], certificates["system:node:"+name])
		}
	}
}

// peakMemory returns the most bytes that the controller has had resident since the boot.
func (s *site) peakMemory(b *testing.B) float64 {
	show := func(property string) string {
		return strings.TrimSpace(s.controlPlane.Run(b, "systemctl", "show", "--value", "--property="+property, clusterstate.ControllerUnit))
	}
	if restarts := show("NRestarts"); restarts != "0" {
		b.Fatalf("the controller has restarted %s times", restarts)
	}
	var kibibytes float64
	_, err := fmt.Sscanf(s.controlPlane.Run(b, "grep", "VmHWM", "/proc/"+show("MainPID")+"/status"), "VmHWM: %f kB", &kibibytes)
	must(b, err)
	return kibibytes * 1024
}
