"""The codes of DWARF that we act on, under the specification's names."""

TAG_class_type, TAG_formal_parameter, TAG_label, TAG_lexical_block, TAG_compile_unit = 0x02, 0x05, 0x0A, 0x0B, 0x11
TAG_structure_type, TAG_union_type, TAG_unspecified_parameters, TAG_inlined_subroutine = 0x13, 0x17, 0x18, 0x1D
TAG_module, TAG_subprogram, TAG_variable, TAG_namespace, TAG_imported_module = 0x1E, 0x2E, 0x34, 0x39, 0x3A
TAG_template_type_parameter, TAG_template_value_parameter, TAG_GNU_formal_parameter_pack = 0x2F, 0x30, 0x4108
TAG_call_site, TAG_call_site_parameter, TAG_GNU_call_site, TAG_GNU_call_site_parameter = 0x48, 0x49, 0x4109, 0x410A

AT_sibling, AT_location, AT_name, AT_stmt_list, AT_low_pc, AT_high_pc = 0x01, 0x02, 0x03, 0x10, 0x11, 0x12
AT_language, AT_comp_dir, AT_inline, AT_producer, AT_abstract_origin, AT_artificial = 0x13, 0x1B, 0x20, 0x25, 0x31, 0x34
AT_decl_file, AT_external, AT_frame_base, AT_static_link, AT_entry_pc, AT_ranges = 0x3A, 0x3F, 0x40, 0x48, 0x52, 0x55
AT_declaration, AT_specification, AT_export_symbols = 0x3C, 0x47, 0x89
AT_call_column, AT_call_file, AT_call_line = 0x57, 0x58, 0x59
AT_object_pointer, AT_str_offsets_base, AT_addr_base, AT_rnglists_base, AT_loclists_base = 0x64, 0x72, 0x73, 0x74, 0x8C
AT_dwo_name, AT_GNU_dwo_name, AT_GNU_addr_base = 0x76, 0x2130, 0x2133
AT_call_return_pc, AT_call_value, AT_call_origin, AT_call_tail_call = 0x7D, 0x7E, 0x7F, 0x82
AT_GNU_call_site_value, AT_GNU_call_site_target, AT_GNU_tail_call = 0x2111, 0x2113, 0x2115
AT_call_all_tail_calls, AT_call_target, AT_GNU_all_tail_call_sites = 0x7C, 0x83, 0x2116
ATS_ABOUT_CALL_SITES = (0x7A, 0x7B, 0x7C, 0x2116, 0x2117, 0x2118)
ATS_ABOUT_VIEWS = (0x2137, 0x2138)

FORM_addr = 0x01
FORM_block2, FORM_block4, FORM_data2, FORM_data4, FORM_data8, FORM_string, FORM_block = range(0x03, 0x0A)
FORM_block1, FORM_data1, FORM_flag, FORM_sdata, FORM_strp, FORM_udata, FORM_ref_addr = range(0x0A, 0x11)
FORM_ref1, FORM_ref2, FORM_ref4, FORM_ref8, FORM_ref_udata, FORM_indirect, FORM_sec_offset = range(0x11, 0x18)
FORM_exprloc, FORM_flag_present, FORM_strx, FORM_addrx, FORM_ref_sup4, FORM_strp_sup, FORM_data16 = range(0x18, 0x1F)
FORM_line_strp, FORM_ref_sig8, FORM_implicit_const, FORM_loclistx, FORM_rnglistx, FORM_ref_sup8 = range(0x1F, 0x25)
FORM_strx1, FORM_strx2, FORM_strx3, FORM_strx4, FORM_addrx1, FORM_addrx2, FORM_addrx3, FORM_addrx4 = range(0x25, 0x2D)
FORM_GNU_addr_index, FORM_GNU_str_index, FORM_GNU_ref_alt, FORM_GNU_strp_alt = 0x1F01, 0x1F02, 0x1F20, 0x1F21

STRING_INDEXES = (FORM_strx, FORM_strx1, FORM_strx2, FORM_strx3, FORM_strx4)
SHARED_STRINGS = (FORM_GNU_strp_alt, FORM_strp_sup)
ADDRESS_INDEXES = (FORM_addrx, FORM_addrx1, FORM_addrx2, FORM_addrx3, FORM_addrx4, FORM_GNU_addr_index)
UNIT_REFERENCES = (FORM_ref1, FORM_ref2, FORM_ref4, FORM_ref8, FORM_ref_udata)
BLOCKS = (FORM_block, FORM_block1, FORM_block2, FORM_block4, FORM_exprloc)
