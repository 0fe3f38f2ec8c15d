package kubelet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/atomicfile"
	"imgbuild/internal/sys/fileio"
)

// CurrentCertPath links to the certificate and key that the kubelet uses now.
const CurrentCertPath = CertDir + "/kubelet-client-current.pem"

// UserPrefix and a node's name are the common name of its kubelet's certificate.
const UserPrefix = "system:node:"

// Identity is the certificate that a cluster gave the kubelet, and the way to that cluster.
type Identity struct {
	Name    string
	Access  kubeapi.Access
	Expires time.Time
}

// LoadIdentity fails unless the kubelet has a whole certificate with its key. The kubelet
// writes its kubeconfig before it has one, so that file alone proves nothing.
func LoadIdentity(root string) (Identity, error) {
	access, err := readKubeconfig(root)
	if err != nil {
		return Identity{}, err
	}
	// The store goes before a certificate in the kubeconfig.
	if pair, err := os.ReadFile(filepath.Join(root, CurrentCertPath)); err == nil {
		access.ClientCert, access.ClientKey = pair, pair
	}
	pair, err := tls.X509KeyPair(access.ClientCert, access.ClientKey)
	if err != nil {
		return Identity{}, fmt.Errorf("the kubelet has no certificate: %w", err)
	}
	name, isNode := strings.CutPrefix(pair.Leaf.Subject.CommonName, UserPrefix)
	if !isNode {
		return Identity{}, errors.New("the kubelet's certificate is not a node's")
	}
	return Identity{Name: name, Access: access, Expires: pair.Leaf.NotAfter}, nil
}

// FlushIdentity makes the certificate outlast a power cut. The kubelet does not sync it.
func FlushIdentity(root string) error {
	for _, path := range []string{CurrentCertPath, CertDir, KubeconfigPath, filepath.Dir(KubeconfigPath)} {
		// The certificate may be in the kubeconfig.
		if err := atomicfile.Sync(filepath.Join(root, path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Bootstrap has the kubelet, which must be stopped, ask for a certificate at its next
// start. It writes only the fields of access, whatever else the user's file held.
// founding is the founding of Settings.
func Bootstrap(root string, access kubeapi.Access, founding string) error {
	// The old files would be preferred to the bootstrap credential. Without its kubeconfig
	// the node counts as not joined, so that goes first.
	suffix := ".replaced-" + time.Now().UTC().Format("20060102T150405.000")
	if !fileio.Exists(root, CurrentCertPath) {
		suffix = ".replaced" // An attempt that came to nothing: do not collect these.
	}
	for _, path := range []string{KubeconfigPath, CurrentCertPath} {
		path = filepath.Join(root, path)
		if fileio.Exists(path) {
			if err := errors.Join(os.Rename(path, path+suffix), atomicfile.Sync(filepath.Dir(path))); err != nil {
				return err
			}
		}
	}
	if _, err := fileio.Keep(filepath.Join(root, CAPath), access.CA, 0o644); err != nil {
		return err
	}
	if _, isFounding := clusterstate.FoundingOfHost(access.ServerName); isFounding {
		access.ServerName = "" // It comes from the bootstrap file of a join that was cut short.
	}
	if founding != "" { // The kubelet would write only the founding's kubeconfig.
		if err := keepKubeconfig(filepath.Join(root, KubeconfigPath), access); err != nil {
			return err
		}
	}
	data, err := clientcmd.Write(newKubeconfig(access.InFounding(founding)))
	if err != nil {
		return err
	}
	_, err = fileio.Keep(filepath.Join(root, BootstrapPath), data, 0o600)
	return err
}

func newKubeconfig(access kubeapi.Access) clientcmdapi.Config {
	const name = "bootstrap"
	return clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			name: {Server: access.Server, TLSServerName: access.ServerName, CertificateAuthorityData: access.CA},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			name: {Token: access.Token, ClientCertificateData: access.ClientCert, ClientKeyData: access.ClientKey},
		},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// readKubeconfig reads the kubelet's own kubeconfig, but for a certificate in a file.
func readKubeconfig(root string) (kubeapi.Access, error) {
	config, err := clientcmd.LoadFromFile(filepath.Join(root, KubeconfigPath))
	if err != nil {
		return kubeapi.Access{}, err
	}
	context := config.Contexts[config.CurrentContext]
	if context == nil || config.Clusters[context.Cluster] == nil || config.AuthInfos[context.AuthInfo] == nil {
		return kubeapi.Access{}, fmt.Errorf("%s is incomplete", KubeconfigPath)
	}
	cluster, user := config.Clusters[context.Cluster], config.AuthInfos[context.AuthInfo]
	access := kubeapi.Access{Server: cluster.Server, ServerName: cluster.TLSServerName, CA: cluster.CertificateAuthorityData,
		ClientCert: user.ClientCertificateData, ClientKey: user.ClientKeyData}
	if len(access.CA) == 0 {
		access.CA, err = os.ReadFile(filepath.Join(root, cluster.CertificateAuthority))
	}
	return access, err
}

// keepFoundingKubeconfig writes a kubeconfig with which the kubelet reaches one founding only, and
// returns its path. A kubelet that reached another would delete all its pods, as that has none of them.
//
// KubeconfigPath stays as it is, since a release that knows no foundings could not change it back.
func keepFoundingKubeconfig(root, founding string) (string, error) {
	access, err := readKubeconfig(root)
	if err != nil {
		return "", err
	}
	path := "/run/imgbuild/kubelet-" + founding + ".conf"
	return path, keepKubeconfig(filepath.Join(root, path), access.InFounding(founding))
}

// keepKubeconfig writes a kubeconfig for the server of access, with the kubelet's own certificate.
func keepKubeconfig(path string, access kubeapi.Access) error {
	config := newKubeconfig(kubeapi.Access{Server: access.Server, ServerName: access.ServerName, CA: access.CA})
	for _, user := range config.AuthInfos { // There is one.
		user.ClientCertificate, user.ClientKey = CurrentCertPath, CurrentCertPath
	}
	data, err := clientcmd.Write(config)
	if err != nil {
		return err
	}
	_, err = fileio.Keep(path, data, 0o600)
	return err
}
