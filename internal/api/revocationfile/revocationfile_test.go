package revocationfile

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"imgbuild/internal/api/clusterstate"
)

func TestWritersAtTheSameTimeLoseNothing(t *testing.T) {
	const writers = 8
	root := t.TempDir()
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() {
			one := clusterstate.Revocations{Certificates: []clusterstate.RevokedCertificate{{SHA256: fmt.Sprint(i)}}}
			if _, err := Add(filepath.Join(root, clusterstate.RevocationsPath), one); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if all, err := ReadAll(root); err != nil || len(all.Certificates) != writers {
		t.Errorf("got %+v, %v", all, err)
	}
}
