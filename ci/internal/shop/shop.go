//go:build integration

package shop

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

// AddSettings appends to a directory's cluster.toml.
func AddSettings(t testing.TB, dir, text string) {
	path := filepath.Join(dir, "cluster.toml")
	testneed.Must(t, os.WriteFile(path, []byte(fileio.Text(path)+"\n\n"+text+"\n"), 0o644))
}

// CopyTo does what the guide says.
func CopyTo(t testing.TB, dir string) {
	example := filepath.Join(testneed.Checkout(t), "examples/shop")
	need.Output(t, exec.Command("cp", "-r", example+"/manifests", example+"/charts", dir))
	AddSettings(t, dir, fileio.Text(example, "settings.toml"))
}

// Order places one through port 443 of an address, and returns its number.
func Order(t testing.TB, lan *testnet.Net, address string, timeout time.Duration) (number int) {
	t.Helper()
	// Traefik makes its own certificate.
	transport := &http.Transport{DialContext: lan.DialContext, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	client := &http.Client{Transport: transport, Timeout: max(timeout/30, 2*time.Second)}
	need.Eventually(t, timeout, "an order through "+address, func() error {
		response, err := client.Get("https://" + address + "/cgi-bin/order")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err := fmt.Fscanf(response.Body, "This is order %d.", &number); err != nil {
			return fmt.Errorf("%s: %w", response.Status, err)
		}
		return nil
	})
	return number
}
