//go:build integration && e2e

package daytwo

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/testnet"
	"imgbuild/internal/testutil/testneed"
)

const (
	s3URL           = "http://" + testnet.Host + ":8333"
	s3Key, s3Secret = "SHOPKEY", "a/planted+secret"
	everyMinute     = "[backups]\nevery = '1m'\nkeep = 2\n"
	toS3            = "[backups.s3]\nurl = '" + s3URL + "/backups/shops'\ncredentials = 'secrets/s3.txt'\n"
)

// startS3 runs SeaweedFS with one account and one bucket.
func (s *site) startS3(t *testing.T) {
	testneed.Programs(t, "weed")
	dir := t.TempDir()
	accounts := fmt.Sprintf(`{"identities": [{"name": "shop", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`, s3Key, s3Secret)
	must(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(accounts), 0o600))
	server := s.lan.Command(t.Context(), "weed", "server", "-dir=.", "-ip="+testnet.Host, "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json")
	server.Dir = dir
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	client, err := minio.New(strings.TrimPrefix(s3URL, "http://"), &minio.Options{
		Creds: credentials.NewStaticV4(s3Key, s3Secret, ""), Transport: &http.Transport{DialContext: s.lan.DialContext}, MaxRetries: 1,
	})
	must(t, err)
	need.Eventually(t, timeout, "the bucket", func() error { return client.MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}) })
}

// awaitBackup waits for one that is made from now on, and that those places have.
func (s *site) awaitBackup(t *testing.T, places ...string) {
	t.Helper()
	start := time.Now()
	need.Eventually(t, timeout, fmt.Sprint("a new backup in ", places), func() error {
		time.Sleep(2 * time.Second)
		var status struct {
			Backups []struct {
				Time   time.Time
				Copies []string
			}
			Problems []string
		}
		must(t, json.Unmarshal([]byte(need.Output(t, s.command(t, "cluster status --json"))), &status))
		if len(status.Backups) != 1 || status.Backups[0].Time.Before(start) || !slices.Equal(status.Backups[0].Copies, places) {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
}

// loseControlPlane returns when a new one has founded an empty cluster.
func (s *site) loseControlPlane(t *testing.T) {
	s.nodes["cp"].Reimage(t, s.images["cp"])
	s.nodes["cp"].PowerOn(t)
	s.api.WaitFounded(t)
	if err := s.api.Get(configMaps+"/ledger", &struct{}{}); !errors.Is(err, kube.ErrNotFound) {
		t.Fatalf("the cluster is not empty (%v)", err)
	}
}

func TestALostControlPlaneComesBackFromAWorkersCopy(t *testing.T) {
	s := newSite(t, "name\n")
	s.start(t, "cp", "w1")
	s.await(t, "cluster status", `BACKUP-OF.*\ncp +none`)
	pod := s.api.RunPod(t, "w1")
	process := func() string {
		return s.nodes["w1"].Run(t, "crictl", "inspect", "--output=go-template", "--template={{.status.state}} {{.info.pid}}",
			strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://"))
	}
	before := process()
	s.addConfigMap(t, "ledger")
	s.configure(t, everyMinute)
	s.run(t, true, "cluster apply")
	s.awaitBackup(t, "w1")
	s.run(t, true, "cluster backups", " cp\n", " w1\n")
	s.expect(t, "w1", "cd /var/lib/imgbuild/backups && ! zgrep -a -c registry/configmaps *.backup && head -n 1 *.backup", "age-encryption.org")

	s.loseControlPlane(t)
	s.await(t, "cluster status", "cluster restore --backup latest")
	s.run(t, false, "cluster restore --backup latest", "--yes")
	s.run(t, true, "cluster restore --backup latest --yes", "copy from w1", "Restored")
	must(t, s.api.Get(configMaps+"/ledger", &struct{}{}))
	s.expect(t, "w1", "imgbuild-firstboot status", "Ready")
	s.api.RunPod(t, "w1")
	if after := process(); after != before || !strings.Contains(after, "RUNNING") {
		t.Errorf("the pod was %s, and is %s", before, after)
	}
	s.awaitBackup(t, "w1")
}

func TestBackupsGoToAFolderAndToS3(t *testing.T) {
	s := newSite(t, "name\n")
	s.startS3(t)
	s.start(t, "cp")
	s.addConfigMap(t, "ledger")

	s.put(t, "secrets/s3.txt", s3Key+":wrong-"+s3Secret)
	s.configure(t, everyMinute+"folder = '/mnt/share'\n"+toS3)
	s.run(t, true, "cluster apply")
	said := s.await(t, "cluster status", `(?s)cannot send the backup to /mnt/share.*cannot send the backup to S3`)
	if said += s.run(t, true, "nodes logs cp --unit imgbuild-controller") + need.Run(t, "validate", "--json", s.dir); strings.Contains(said, s3Secret) {
		t.Error("the secret key is shown")
	}

	s.expect(t, "cp", "mkdir /var/mnt/share && mount -t tmpfs share /var/mnt/share", "")
	s.put(t, "secrets/s3.txt", s3Key+":"+s3Secret+"\r\n")
	s.run(t, true, "cluster apply")
	for range 2 {
		s.awaitBackup(t, "/mnt/share", "S3")
	}
	list := s.run(t, true, "cluster backups")
	for _, place := range []string{"cp", "folder", "S3"} {
		if count := strings.Count(list, " "+place+"\n"); count != 2 {
			t.Errorf("%s has %d, want the newest two", place, count)
		}
	}
	file := filepath.Join(t.TempDir(), "from-the-share")
	must(t, os.WriteFile(file, []byte(s.nodes["cp"].Run(t, "sh", "-c", "cat $(ls /var/mnt/share/test/*.backup | tail -n 1)")), 0o600))

	s.nodes["cp"].Run(t, "systemctl", "stop", "imgbuild-controller")
	s.nodes["cp"].Run(t, "systemctl", "mask", "--runtime", "imgbuild-controller")
	s.await(t, "cluster status", "cp has missed the backup")

	s.loseControlPlane(t)
	s.run(t, true, "cluster restore --backup latest --yes", "(S3)")
	must(t, s.api.Delete(configMaps+"/ledger"))
	s.run(t, true, "cluster restore --yes "+file)
	must(t, s.api.Get(configMaps+"/ledger", &struct{}{}))
}
