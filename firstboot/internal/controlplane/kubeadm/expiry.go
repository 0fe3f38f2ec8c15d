package kubeadm

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/fileio"
)

// Need is what the certificates call for.
type Need int

// The needs, by urgency.
const (
	NeedNothing Need = iota
	// NeedSoon says that one has less than renewalWindow to go.
	NeedSoon
	// NeedNow says that one does not work.
	NeedNow
	// NeedCA says that no renewal could help.
	NeedCA
)

const renewalWindow = 90 * 24 * time.Hour

// visitCertificates calls visit for each file that is there, with nil for one that is damaged.
func (m *Machine) visitCertificates(visit func(name string, certificate *x509.Certificate)) {
	parse := func(name string, text []byte) {
		chain, _ := cert.ParseCertsPEM(text)
		visit(name, append(chain, nil)[0])
	}
	for _, file := range slices.Concat([]string{"pki/ca.crt", "pki/front-proxy-ca.crt", "pki/etcd/ca.crt"}, credentialFiles) {
		path := m.path(kubernetesDir, file)
		name, isCertificate := strings.CutSuffix(strings.TrimPrefix(file, "pki/"), ".crt")
		switch {
		case !fileio.Exists(path):
		case isCertificate:
			parse(name, []byte(fileio.Text(path)))
		case file == "kubelet.conf":
			parse("kubelet", []byte(fileio.Text(m.path(kubelet.CurrentCertPath))))
		case strings.HasSuffix(file, ".conf"):
			config, err := clientcmd.LoadFromFile(path)
			if err != nil || len(config.AuthInfos) == 0 {
				visit(file, nil)
				continue
			}
			for _, user := range config.AuthInfos {
				if len(user.ClientCertificateData) > 0 { // An operator may have put another kind there.
					parse(file, user.ClientCertificateData)
				}
			}
		}
	}
}

// Certificates lists the certificates that the control plane depends on. It is safe beside any other call.
func (m *Machine) Certificates() (list []memberapi.Certificate) {
	m.visitCertificates(func(name string, certificate *x509.Certificate) {
		if certificate != nil {
			list = append(list, memberapi.Certificate{Name: name, Expires: certificate.NotAfter})
		}
	})
	return list
}

// Need checks the certificates at a moment.
func (m *Machine) Need(now time.Time) (need Need) {
	m.visitCertificates(func(name string, certificate *x509.Certificate) {
		broken := certificate == nil || now.Before(certificate.NotBefore) || now.After(certificate.NotAfter)
		switch isCA := strings.HasSuffix(name, "ca"); {
		case broken && isCA:
			need = NeedCA
		case broken:
			need = max(need, NeedNow)
		// The kubelet rotates its own, which may be short-lived on purpose.
		case !isCA && name != "kubelet" && certificate.NotAfter.Sub(now) < renewalWindow:
			need = max(need, NeedSoon)
		}
	})
	return need
}

// Outdate has the next Start make all certificates and kubeconfigs again.
func (m *Machine) Outdate() error { return m.stamp(part{name: Settings{}.credentials().name}) }
