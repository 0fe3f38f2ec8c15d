package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/firstboot/internal/kubelet"
	"imgbuild/firstboot/internal/nodefile"
	"imgbuild/internal/atomicfile"
)

const (
	kubernetesDir = "/etc/kubernetes"
	pkiDir        = kubernetesDir + "/pki"
	// recordPath holds the config that the files were made from, once they are all there.
	recordPath      = kubernetesDir + "/kubeadm.yaml"
	adminKubeconfig = kubernetesDir + "/admin.conf"
)

// authorityFiles come from the cluster directory, through Ignition.
var authorityFiles = []string{
	"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key", "sa.pub",
}

// derivedFiles are what kubeadm writes under kubernetesDir.
var derivedFiles = []string{
	"pki/apiserver.crt", "pki/apiserver.key",
	"pki/apiserver-kubelet-client.crt", "pki/apiserver-kubelet-client.key",
	"pki/apiserver-etcd-client.crt", "pki/apiserver-etcd-client.key",
	"pki/front-proxy-client.crt", "pki/front-proxy-client.key",
	"pki/etcd/server.crt", "pki/etcd/server.key",
	"pki/etcd/peer.crt", "pki/etcd/peer.key",
	"pki/etcd/healthcheck-client.crt", "pki/etcd/healthcheck-client.key",
	"admin.conf", "super-admin.conf", "kubelet.conf", "controller-manager.conf", "scheduler.conf",
	"manifests/etcd.yaml", "manifests/kube-apiserver.yaml",
	"manifests/kube-controller-manager.yaml", "manifests/kube-scheduler.yaml",
}

// machine is the file system of the node.
type machine struct{ root string }

func (m machine) path(parts ...string) string {
	return filepath.Join(slices.Insert(parts, 0, m.root)...)
}

// checkAuthorities keeps kubeadm from making a CA of its own, which no node would trust.
func (m machine) checkAuthorities() error {
	for _, name := range authorityFiles {
		if info, err := os.Stat(m.path(pkiDir, name)); err != nil || info.Size() == 0 {
			return fmt.Errorf("%s/%s is missing or empty: build the control plane's image with --cluster", pkiDir, name)
		}
	}
	return nil
}

func (m machine) hasFilesFor(config kubeadmConfig) bool {
	record, err := os.ReadFile(m.path(recordPath))
	if err != nil || !bytes.Equal(record, config.text()) {
		return false
	}
	// The kubelet's credential changes after the record is written, and without a sync.
	_, err = kubelet.LoadIdentity(m.root)
	return err == nil
}

func (m machine) makeFiles(ctx context.Context, config kubeadmConfig) error {
	// kubeadm refuses to replace a file that is half written or made for another address.
	if err := m.removeDerivedFiles(); err != nil {
		return err
	}
	if err := m.runPhase(ctx, config, "certs", "all"); err != nil {
		return err
	}
	if err := m.runPhase(ctx, config.local(), "kubeconfig", "all"); err != nil {
		return err
	}
	if err := m.storeKubeletCertificate(); err != nil {
		return fmt.Errorf("cannot store the kubelet's certificate: %w", err)
	}
	if err := m.runPhase(ctx, config, "etcd", "local"); err != nil {
		return err
	}
	if err := m.runPhase(ctx, config, "control-plane", "all"); err != nil {
		return err
	}
	if err := m.syncDerivedFiles(); err != nil {
		return err
	}
	return atomicfile.Write(m.path(recordPath), config.text(), 0o644)
}

func (m machine) removeDerivedFiles() error {
	if err := nodefile.Remove(m.path(recordPath)); err != nil {
		return err
	}
	for _, name := range derivedFiles {
		if err := nodefile.Remove(m.path(kubernetesDir, name)); err != nil {
			return err
		}
	}
	return nil
}

// syncDerivedFiles does what kubeadm leaves out.
func (m machine) syncDerivedFiles() error {
	for _, name := range slices.Concat(derivedFiles, []string{"pki/etcd", "pki", "manifests", "."}) {
		file, err := os.Open(m.path(kubernetesDir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// storeKubeletCertificate moves the certificate that kubeadm embeds in kubelet.conf to the
// kubelet's own store, where it is rotated. kubeadm's kubelet-finalize phase has the same
// result, but needs a running cluster and restarts the kubelet.
func (m machine) storeKubeletCertificate() error {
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

	link := m.path(kubelet.CurrentCertPath)
	dir, name := filepath.Dir(link), "kubelet-client-"+time.Now().Format("2006-01-02-15-04-05")+".pem"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, name), pair, 0o600); err != nil {
		return err
	}
	if err := errors.Join(nodefile.Remove(link), os.Symlink(name, link), atomicfile.SyncDir(dir)); err != nil {
		return err
	}
	return atomicfile.Write(m.path(kubelet.KubeconfigPath), text, 0o600)
}
