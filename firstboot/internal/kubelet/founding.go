package kubelet

import (
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"

	"imgbuild/firstboot/internal/host/nodefile"
	"imgbuild/firstboot/internal/kubeapi"
)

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
	_, err = nodefile.Keep(path, data, 0o600)
	return err
}
