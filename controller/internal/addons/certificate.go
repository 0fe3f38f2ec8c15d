package addons

import (
	"errors"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/api/clustertls"
	"imgbuild/internal/sys/atomicfile"
)

// WriteMetricsCertificate gives this machine's metrics-server a new key, so that the API server can verify it.
// The key and the certificate are one file, so that they change together.
func WriteMetricsCertificate(dir string, authority *clustertls.Authority) error {
	text, err := authority.IssueForHost(MetricsService + "." + metav1.NamespaceSystem + ".svc")
	if err = errors.Join(err, os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, "tls.pem"), text, 0o640)
}
