package cli_test

import (
	"encoding/base64"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/sys/fileio"
	"imgbuild/pkg/internal/cluster/clusterdir"
)

func TestRotateCAChangesNothingUnlessAllCanFollow(t *testing.T) {
	s := newStage(t)
	authorities, err := s.directory().Authorities()
	s.must(err)
	status := &s.members["cp-1"].status
	status.Etcd = []memberapi.EtcdMember{{Name: "cp-1"}}
	s.says(1, "upgrade the control planes first", "cluster rotate-ca --yes")
	status.Keys = &memberapi.Keys{Authorities: "of a colleague's rotation"}
	s.says(1, "has other CAs than this directory", "cluster rotate-ca --yes")
	status.Keys.Authorities = authorities.Digest()
	s.says(2, "Give --yes", "cluster rotate-ca")
	s.says(2, "is negative", "cluster rotate-ca --yes --grace=-1s")
	s.says(1, "knows no machine", "cluster rotate-ca --yes --without nobody")
	s.says(1, "cp-1 serves", "cluster rotate-ca --yes --without cp-1")
	s.says(1, "no member of etcd", "cluster rotate-ca --yes --catch-up cp-9")
	s.says(0, "has today's keys already", "cluster rotate-ca --catch-up cp-1")
	status.Etcd = append(status.Etcd, memberapi.EtcdMember{Name: "cp-2", PeerURL: "https://" + s.network + "2:2380"})
	s.says(1, "if it is stolen, run 'imgbuild cluster remove-member cp-2'", "cluster rotate-ca --yes")
	s.wantOrders("")
	if _, begun, err := s.directory().Rotation(); begun || err != nil {
		t.Errorf("a rotation has begun (%v)", err)
	}

	s.says(1, "run the command again", "cluster rotate-ca --yes --without cp-2 --timeout=1s")
	s.wantOrders("authorities cp-1")
	s.says(0, "a rotation of the CAs is unfinished", "cluster status")
	s.says(1, "a rotation is unfinished", "cluster rotate-ca --yes --catch-up cp-2")
}

func TestAKubeconfigFromBeforeARotationIsOfTheSameCluster(t *testing.T) {
	s := newStage(t)
	path := filepath.Join(t.TempDir(), "admin")
	s.says(0, "", "cluster kubeconfig -o", path)
	rotation, err := s.directory().NewRotation()
	s.must(err)
	rotation.Phase = clusterdir.DropOld
	s.must(s.directory().SaveRotation(rotation))
	s.says(0, "", "cluster kubeconfig -o", path)
	if !strings.Contains(fileio.Text(path), base64.StdEncoding.EncodeToString(rotation.New.SigningCA())) {
		t.Error("the file does not have the new CA")
	}
}
