//go:build integration && e2e

package cluster

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
	"imgbuild/ci/internal/nsnode"
	"imgbuild/internal/testutil/testneed"
)

// publishedImage writes an OCI layout with an index of one image, whose program prints a version.
func publishedImage(t *testing.T) (dir string, manifest, index v1.Hash) {
	program, err := os.Open(testneed.Built(t, "lib/imgbuild/amd64/coredns"))
	must(t, err)
	defer program.Close()
	info, err := program.Stat()
	must(t, err)
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	must(t, archive.WriteHeader(&tar.Header{Name: "program", Mode: 0o755, Size: info.Size()}))
	_, err = io.Copy(archive, program)
	must(t, errors.Join(err, archive.Close()))

	config := &v1.ConfigFile{OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"}}
	config.Config.Entrypoint = []string{"/program", "-version"}
	image, err := mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1), config)
	must(t, err)
	image, err = mutate.AppendLayers(image, static.NewLayer(files.Bytes(), types.OCIUncompressedLayer))
	must(t, err)
	platforms := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image})
	dir = t.TempDir()
	folder, err := layout.Write(dir, empty.Index)
	must(t, err)
	must(t, folder.AppendIndex(platforms))
	manifest, err = image.Digest()
	must(t, err)
	index, err = platforms.Digest()
	must(t, err)
	return dir, manifest, index
}

func TestShippedImageRunsByItsTagAndBothDigests(t *testing.T) {
	const repository, pods = "registry.example.com/team/app", "/api/v1/namespaces/default/pods"
	source, manifest, index := publishedImage(t)
	blueprint := writeTemp(t, "shipped.toml", fmt.Sprintf("[[containers]]\nsource = 'oci:%s'\nname = '%s:1'\n", source, repository))
	lan, dir := newLAN(t), need.Cluster(t, endpoint)
	nsnode.Start(t, lan, nsnode.Build(t, "controlplane", "--cluster", dir, "--name", controlPlaneName, "--blueprint", blueprint), nsnode.Options{})
	api := kube.Open(t, lan, dir)
	api.WaitFounded(t)
	api.WaitNode(t, controlPlaneName, kube.Ready)
	api.RunPod(t, controlPlaneName)

	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "shipped"},
		Spec:       corev1.PodSpec{NodeName: controlPlaneName, RestartPolicy: corev1.RestartPolicyNever},
	}
	for i, suffix := range []string{":1", "@" + manifest.String(), "@" + index.String(), ":1@" + index.String()} {
		pod.Spec.Containers = append(pod.Spec.Containers,
			corev1.Container{Name: fmt.Sprint("c", i), Image: repository + suffix, ImagePullPolicy: corev1.PullNever})
	}
	must(t, api.Create(pods, pod))
	need.Eventually(t, timeout, "all containers to have run", func() error {
		var now corev1.Pod
		if err := api.Get(pods+"/"+pod.Name, &now); err != nil || now.Status.Phase == corev1.PodSucceeded {
			return err
		}
		return fmt.Errorf("the pod's status is %s", &now.Status)
	})
}
