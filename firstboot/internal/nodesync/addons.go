package nodesync

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"time"

	"imgbuild/firstboot/internal/host/systemd"
	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/firstboot/internal/nodesync/registries"
	"imgbuild/firstboot/internal/nodesync/volumes"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

// registriesRetryInterval spaces out the tries at files that cannot be written.
const registriesRetryInterval = 5 * time.Second

// followRegistries writes containerd's files once for each version of the settings.
func (s *Session) followRegistries(ctx context.Context) {
	if s.settings.Version == 0 || s.hasRegistries || time.Now().Before(s.registriesDue) {
		return
	}
	var list []clusterspec.Registry
	var err error
	if s.settings.Registries != "" {
		list, err = s.readRegistries(ctx)
	}
	if err == nil {
		restart := func(ctx context.Context) error { return s.Host.Restart(ctx, systemd.ContainerdUnit) }
		err = registries.Files{Root: s.Node.Root, Restart: restart}.Sync(ctx, list)
	}
	s.hasRegistries, s.registriesDue, s.registriesProblem = err == nil, time.Now().Add(registriesRetryInterval), withSubject("registries", err)
	s.Node.Report.NoticeUnlessDone(ctx, "registries", err)
}

func (s *Session) readRegistries(ctx context.Context) (list []clusterspec.Registry, err error) {
	data, err := s.client.Secret(ctx, clusterstate.Namespace, clusterstate.RegistriesSecret)
	// The parser's message is dropped, as it may quote a password.
	if err == nil && json.Unmarshal(data[clusterstate.RegistriesKey], &list) != nil {
		err = errors.New("the cluster's copy is damaged")
	}
	return list, err
}

// followOrders does what the controller has put on the Node for Services and volumes.
func (s *Session) followOrders(ctx context.Context, node *kubeapi.Node) {
	var wanted clusterstate.Standby
	_ = json.Unmarshal([]byte(node.Metadata.Annotations[clusterstate.StandbyAnnotation]), &wanted) // It is absent for no addresses.
	s.Standby.Follow(ctx, wanted, s.Kubelet.Address.PodSubnet)
	held, err := s.Standby.Held()
	s.Node.Report.Notice("addresses of Services", err)
	s.annotate(ctx, node, clusterstate.HeldAnnotation, held)

	store, sweepDue := volumes.Store{Root: s.Node.Root}, !s.swept
	for key, value := range node.Metadata.Annotations {
		if name, isVolume := strings.CutPrefix(key, clusterstate.VolumeAnnotationPrefix); isVolume {
			s.annotate(ctx, node, key, status.OneLine(store.Answer(name, value)))
			sweepDue = sweepDue || value == clusterstate.VolumeDelete
		}
	}
	// The first sweep finishes one that a reboot has cut short.
	s.swept = true
	if sweepDue {
		go func() {
			if err := store.Sweep(); err != nil {
				slog.Warn("cannot remove a deleted volume", "cause", err)
			}
		}()
	}
}
