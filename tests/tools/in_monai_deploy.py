"""Segment a DICOM series in a MONAI Deploy application: BUNDLE DICOM_FOLDER MASK. It runs in Deploy's environment."""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Image, IOType, Operator
from monai.deploy.operators.dicom_data_loader_operator import DICOMDataLoaderOperator
from monai.deploy.operators.dicom_series_selector_operator import DICOMSeriesSelectorOperator
from monai.deploy.operators.dicom_series_to_volume_operator import DICOMSeriesToVolumeOperator
from monai.deploy.operators.monai_bundle_inference_operator import (
    BundleConfigNames,
    IOMapping,
    MonaiBundleInferenceOperator,
)

bundle, series, mask = map(Path, sys.argv[1:])


class SaveMask(Operator):
    def setup(self, spec):
        spec.input("pred")

    def compute(self, op_input, op_output, context):
        image = op_input.receive("pred")
        nib.save(nib.Nifti1Image(image.asnumpy().T, np.asarray(image.metadata()["nifti_affine_transform"])), mask)


class App(Application):
    def compose(self):
        context = Application.init_app_context(["app", "--input", str(series), "--output", str(mask.parent)])
        load = DICOMDataLoaderOperator(self, CountCondition(self, 1), input_folder=series, name="load")
        select, stack = (
            DICOMSeriesSelectorOperator(self, name="select"),
            DICOMSeriesToVolumeOperator(self, name="stack"),
        )
        segment = MonaiBundleInferenceOperator(
            self,
            app_context=context,
            input_mapping=[IOMapping("image", Image, IOType.IN_MEMORY)],
            output_mapping=[IOMapping("pred", Image, IOType.IN_MEMORY)],
            bundle_path=bundle,
            bundle_config_names=BundleConfigNames(config_names=["inference"]),
            name="segment",
        )
        self.add_flow(load, select, {("dicom_study_list", "dicom_study_list")})
        self.add_flow(select, stack, {("study_selected_series_list", "study_selected_series_list")})
        self.add_flow(stack, segment, {("image", "image")})
        self.add_flow(segment, SaveMask(self, name="save"), {("pred", "pred")})


App().run()
