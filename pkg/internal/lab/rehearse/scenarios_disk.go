package rehearse

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"embed"
	"encoding/pem"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/keyutil"

	"imgbuild/internal/sys/command"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

// planted holds the scripts by which a guest brings a fault upon itself.
//
//go:embed planted
var planted embed.FS

// plant has a script run before the agent at each boot, with data beside it.
func plant(script string, data []byte) []clusterdir.File {
	read := func(name string) []byte {
		text, _ := planted.ReadFile("planted/" + name) // The names are constants.
		return text
	}
	return []clusterdir.File{
		{Path: "/etc/systemd/system/imgbuild-firstboot.service.d/rehearsal.conf", Data: read("rehearsal.conf"), Mode: 0o644},
		{Path: "/etc/imgbuild/rehearsal.sh", Data: read(script), Mode: 0o600},
		{Path: "/etc/imgbuild/rehearsal.data", Data: data, Mode: 0o600},
	}
}

func powerCut(ctx context.Context, s *stage) error {
	g, err := s.boot(ctx, setup{})
	if err == nil {
		err = g.awaitLine(ctx, "it to begin joining", `^Joining: `)
	}
	if err != nil {
		return err
	}
	// More often than await looks, or the node would be past it.
	issued := func(ctx context.Context) (bool, error) { return s.hasIssued(ctx), nil }
	if wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, s.Timeout, true, issued) != nil {
		return errors.Join(ctx.Err(), failf("waited %s for its certificate; the machine last said: %s", s.Timeout, lastWord(g.lines())))
	}
	g.powerCut()
	if err = g.powerOn(ctx); err == nil {
		_, err = g.awaitReady(ctx)
	}
	if err != nil {
		return err
	}
	return s.expectWorkers(ctx, guestName)
}

func (s *stage) hasIssued(ctx context.Context) bool {
	requests, err := s.api.Kube().CSRs().List(ctx, metav1.ListOptions{})
	return err == nil && slices.ContainsFunc(requests.Items, func(request certificatesv1.CertificateSigningRequest) bool {
		return strings.HasPrefix(request.Spec.Username, "system:bootstrap:") && len(request.Status.Certificate) > 0
	})
}

func expiredCertificate(ctx context.Context, s *stage) error {
	expired, err := s.signExpired()
	if err != nil {
		return err
	}
	g, _, err := s.join(ctx, setup{files: plant("expire.sh", expired)})
	if err != nil {
		return err
	}
	g.powerCut()
	if err = g.powerOn(ctx); err == nil {
		err = g.awaitLine(ctx, "it to ask for a new certificate", `^Joining: `)
	}
	if err == nil {
		_, err = g.awaitReady(ctx)
	}
	if err != nil {
		return err
	}
	return s.expectWorkers(ctx, guestName)
}

// signExpired returns a certificate of the guest's, with its key, that ran out yesterday.
func (s *stage) signExpired() ([]byte, error) {
	secrets, dirErr := s.cluster.PrivateDir()
	ca, caErr := tls.LoadX509KeyPair(filepath.Join(secrets, "ca.crt"), filepath.Join(secrets, "ca.key"))
	key, keyErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(dirErr, caErr, keyErr); err != nil {
		return nil, err
	}
	der, signErr := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + guestName, Organization: []string{"system:nodes"}},
		NotBefore: time.Now().AddDate(-1, 0, -1), NotAfter: time.Now().AddDate(0, 0, -1),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca.Leaf, key.Public(), ca.PrivateKey)
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), private...), errors.Join(signErr, err)
}

func clonedDisk(ctx context.Context, s *stage) error {
	original, before, err := s.join(ctx, setup{})
	if err != nil {
		return err
	}
	original.powerCut()
	clone, err := s.addGuest(setup{})
	if err == nil {
		err = command.Run(ctx, "cp", "--reflink=auto", "--", original.disk, clone.disk)
	}
	if err == nil {
		err = clone.powerOn(ctx)
	}
	if err == nil {
		err = clone.awaitLine(ctx, "the copy to ask to be admitted", `^(Waiting|Joined|Ready): `)
	}
	if err != nil {
		return err
	}
	if _, err := clone.plugStick(ctx, time.Hour); err != nil {
		return err
	}
	node, err := clone.awaitReady(ctx)
	switch {
	case err != nil:
		return err
	case node.Name == before.Name:
		return failf("the copy has joined as %s, which is the original's name", node.Name)
	case node.Status.NodeInfo.MachineID == before.Status.NodeInfo.MachineID:
		return failf("the copy has the original's machine ID")
	}
	return s.expectWorkers(ctx, before.Name, node.Name)
}
