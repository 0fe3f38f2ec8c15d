package kubeadm

import (
	"context"
	"fmt"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/text/problem"
)

// authorityFiles come from the cluster directory, through Ignition.
var authorityFiles = []string{
	"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key", "sa.pub",
}

// servingFiles are the API server's own, which follow the user's SANs.
var servingFiles = []string{"pki/apiserver.crt", "pki/apiserver.key"}

// credentialFiles are the certificates and kubeconfigs that kubeadm writes under kubernetesDir.
var credentialFiles = append([]string{
	"pki/apiserver-kubelet-client.crt", "pki/apiserver-kubelet-client.key",
	"pki/apiserver-etcd-client.crt", "pki/apiserver-etcd-client.key",
	"pki/front-proxy-client.crt", "pki/front-proxy-client.key",
	"pki/etcd/server.crt", "pki/etcd/server.key",
	"pki/etcd/peer.crt", "pki/etcd/peer.key",
	"pki/etcd/healthcheck-client.crt", "pki/etcd/healthcheck-client.key",
	"admin.conf", "super-admin.conf", "kubelet.conf", "controller-manager.conf", "scheduler.conf",
}, servingFiles...)

// checkAuthorities keeps kubeadm from making a CA of its own, which no node would trust.
func (m *Machine) checkAuthorities() error {
	for _, name := range authorityFiles {
		if info, err := os.Stat(m.path(pkiDir, name)); err != nil || info.Size() == 0 {
			return problem.Errorf("%s/%s is missing or empty", pkiDir, name).WithRemedy("build the control plane's image with --cluster")
		}
	}
	return nil
}

func (s Settings) credentials() part {
	return part{"credentials", digest(s.Name, s.Local, s.Cluster), credentialFiles}
}

func (s Settings) servingCertificate() part {
	return part{"serving-certificate", digest(s.credentials().inputs, s.Tuning.SANs), servingFiles}
}

// HasCredentials reports whether MakeCredentials has nothing to do.
func (m *Machine) HasCredentials(settings Settings) bool { return m.has(settings.credentials()) }

// MakeCredentials makes the certificates and kubeconfigs, unless they fit the machine's name
// and address. To make them it stops every pod.
func (m *Machine) MakeCredentials(ctx context.Context, settings Settings) error {
	if m.HasCredentials(settings) {
		return nil
	}
	if err := m.Stop(ctx, settings.Name, AllPods...); err != nil {
		return err
	}
	if err := m.remove(settings.servingCertificate()); err != nil {
		return err
	}
	err := m.remake(settings, settings.credentials(), func() error {
		if err := m.runPhase(ctx, settings.config(), "certs", "all"); err != nil {
			return err
		}
		// Kubeconfigs for this machine's own address work whoever has the endpoint.
		local := settings.config()
		local.cluster.ControlPlaneEndpoint = settings.Local.String()
		if err := m.runPhase(ctx, local, "kubeconfig", "all"); err != nil {
			return err
		}
		if err := m.storeKubeletCertificate(); err != nil {
			return fmt.Errorf("cannot store the kubelet's certificate: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return m.stamp(settings.servingCertificate())
}

// storeKubeletCertificate moves the certificate that kubeadm embeds in kubelet.conf to the
// kubelet's own store, where it is rotated. kubeadm's kubelet-finalize phase has the same
// result, but needs a running cluster and restarts the kubelet.
func (m *Machine) storeKubeletCertificate() error {
	config, err := clientcmd.LoadFromFile(m.path(kubelet.KubeconfigPath))
	if err != nil {
		return err
	}
	var pair []byte
	for _, user := range config.AuthInfos { // there is one
		pair = slices.Concat(user.ClientCertificateData, user.ClientKeyData)
		user.ClientCertificateData, user.ClientKeyData = nil, nil
		user.ClientCertificate, user.ClientKey = kubelet.CurrentCertPath, kubelet.CurrentCertPath
	}
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}

	if err := kubelet.StoreCertificate(m.root, pair); err != nil {
		return err
	}
	return atomicfile.Write(m.path(kubelet.KubeconfigPath), text, 0o600)
}
