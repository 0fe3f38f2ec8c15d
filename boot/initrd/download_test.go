package initrd

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"imgbuild/internal/osimage/bootlayout"
)

// cutOff drops the connection after some bytes.
type cutOff struct {
	http.ResponseWriter
	left int
}

func (c *cutOff) Write(data []byte) (int, error) {
	c.left -= len(data)
	if c.left < 0 {
		panic(http.ErrAbortHandler)
	}
	return c.ResponseWriter.Write(data)
}

func TestDownloadGoesOnAndChecksTheDigest(t *testing.T) {
	root := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(root)
	live := bootlayout.Live{Size: int64(len(root)), SHA256: fmt.Sprintf("%x", sha256.Sum256(root))}
	for name, c := range map[string]struct {
		content  []byte
		noRanges bool
		want     string
	}{
		"ranges": {content: root}, "no ranges": {content: root, noRanges: true},
		"changed": {content: append([]byte{^root[0]}, root[1:]...), want: "wrong digest"},
		"shorter": {content: root[1:], want: "not the one"}, "absent": {want: "404"},
	} {
		var tries atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c.noRanges {
				r.Header.Del("Range")
			}
			if tries.Add(1) < 3 {
				w = &cutOff{w, 300_000}
			}
			if c.content == nil {
				http.NotFound(w, r)
				return
			}
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(c.content))
		}))
		from, _ := url.Parse(server.URL)
		path := filepath.Join(t.TempDir(), "root")
		err := download(t.Context(), from, path, live, 0)
		server.Close()
		got, _ := os.ReadFile(path)
		if c.want == "" && (err != nil || !bytes.Equal(got, root)) || c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
}
