// Collector is an OpenTelemetry Collector with only the parts that fixtures/siem
// delivers to. It is a module of its own, so that Waybill does not depend on them.
package main

import (
	"errors"
	"log"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/fileexporter"
	"github.com/open-telemetry/opentelemetry-collector-contrib/extension/ackextension"
	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/splunkhecreceiver"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry"
)

func factories() (f otelcol.Factories, err error) {
	var errs [3]error
	f.Receivers, errs[0] = otelcol.MakeFactoryMap(otlpreceiver.NewFactory(), splunkhecreceiver.NewFactory())
	f.Exporters, errs[1] = otelcol.MakeFactoryMap(fileexporter.NewFactory())
	f.Extensions, errs[2] = otelcol.MakeFactoryMap(ackextension.NewFactory())
	// A factory with no providers: the collector reports nothing about itself.
	f.Telemetry = telemetry.NewFactory(func() component.Config { return &struct{}{} })
	return f, errors.Join(errs[:]...)
}

func main() {
	err := otelcol.NewCommand(otelcol.CollectorSettings{
		BuildInfo: component.NewDefaultBuildInfo(),
		Factories: factories,
		ConfigProviderSettings: otelcol.ConfigProviderSettings{
			ResolverSettings: confmap.ResolverSettings{
				ProviderFactories: []confmap.ProviderFactory{fileprovider.NewFactory()},
				DefaultScheme:     "file",
			},
		},
	}).Execute()
	if err != nil {
		log.Fatal(err)
	}
}
